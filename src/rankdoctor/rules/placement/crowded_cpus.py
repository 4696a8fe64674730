"""Ranks or their threads compete for a few CPUs, while others that they could use run no rank.

You will have seen a job that runs several times slower than it should, with `top` showing ranks at 25% or 50%.

Open MPI's `mpirun` binds each of one or two ranks to a single core, and all of a rank's threads then share that core.
Ranks that a bound process starts, as `torchrun` does, inherit its CPU mask. So do those behind `taskset`. Several
`mpirun`s side by side all begin with the first core. And a variable such as GOMP_CPU_AFFINITY names the same CPUs for
every rank.

    OMP_NUM_THREADS=8 mpirun -n 2 ./solver                       # before
    OMP_NUM_THREADS=8 mpirun -n 2 --map-by slot:PE=8 ./solver    # after

`check` reads the mask of each rank that it starts, and narrows it as OpenMP's variables will. From a login node, and in
`lint`, the masks are predicted from the launcher's options. `inspect` counts the threads that are seen to want a CPU.

This is a warning, and is given only where a mask has at least two threads for each of its CPUs. A host that has no
other CPU to give is not reported.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rankdoctor.analysis.job_files.text import request_of
from rankdoctor.analysis.placement.allocation import attach_to_group, script_of
from rankdoctor.analysis.placement.cpus import cpu_placements
from rankdoctor.analysis.placement.crowding import Crowd, find_crowds, used_cpus
from rankdoctor.analysis.placement.placement import Placement
from rankdoctor.analysis.placement.programs import program_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.model.report import Evidence, Finding, Fix, Passed
from rankdoctor.render.hosts import name_ranks, ranges
from rankdoctor.text.cpu_lists import parse_cpu_list
from rankdoctor.text.wording import counted

if TYPE_CHECKING:
    from rankdoctor.analysis.hang.findings import SampledJob

STAGE = Stage.RUN
READS = "all"
EXPLAINS = ("too-many-threads",)

_WIDER = Fix("give each rank a CPU for each thread, with `srun --cpus-per-task` or `mpirun --map-by slot:PE=N`")
_IN_BACKGROUND = re.compile(r"(?m)\b(?:mpirun|mpiexec)\b.*(?<![&>])&[ \t)]*(?:done)?$")


def judge(context: "JobContext | SampledJob") -> Iterator[Outcome]:
    if not isinstance(context, JobContext):
        yield from _judge_sample(context)
        return
    for placement in cpu_placements(context):
        group = placement.group
        if not group or program_of(context, group).is_idle:
            continue
        crowds = find_crowds(placement.masks, placement.bindable)
        finding = _describe(placement, crowds) if crowds else _side_by_side(context, group, placement)
        if finding:
            placed = attach_to_group(context, group, finding, placement.name)
            yield replace(placed, ranks=tuple(number for crowd in crowds for number in crowd.numbers))
        elif placement.name and (placement.ranks > 1 or placement.threads):
            yield Passed("the ranks' CPU masks", (placement.name,))


def _describe(placement: Placement, crowds: list[Crowd]) -> Finding:
    crowd, binder, threads = crowds[0], placement.binder, placement.threads
    size = counted(len(crowd.cpus), "CPU")
    if len(crowd.ranks) > 1:
        title = f"{len(crowd.ranks)} ranks are bound to the same {size if len(crowd.cpus) > 1 else 'CPU'}"
    else:
        title = f"a rank's {crowd.threads} threads are bound to {size}"
    evidence = [Evidence(binder.why)] if binder else []
    if threads and threads.origin and threads.each > 1:
        evidence.append(Evidence(f"{threads.setting} gives each rank {threads.each} threads"))
    if placement.name:
        evidence.append(
            Evidence(f"{name_ranks(crowd.numbers)} can run only on CPU {ranges(crowd.cpus)}", placement.name)
        )
    if placement.bindable:
        idle = placement.bindable - len(used_cpus(placement.masks))
        evidence.append(Evidence(f"that leaves {idle} of the job's {placement.bindable} CPUs without a thread"))
    fixes = binder.fixes if binder else [_WIDER]
    return build_finding("placement", "warning", title, evidence, fixes, at=binder.origin if binder else None)


def _side_by_side(context: JobContext, group: Group, placement: Placement) -> Finding | None:
    """Report launches in the background whose launchers each choose the first cores of the same node."""
    binder, request = placement.binder, request_of(context, group)
    if not binder or not binder.launcher or (request and (request.nodes or 1) > 1):
        return None
    commands = script_of(context, group).commands
    lines = _IN_BACKGROUND.findall(commands)
    is_repeated = len(lines) > 1 or any(
        re.search(rf"(?s)\bdo\b(?:(?!\bdone\b).)*{re.escape(line)}", commands) for line in lines
    )
    has_own_cpus = re.search(r"taskset|numactl|--cpu-(set|list)|-host|-H\b|rankfile|machinefile", commands)
    is_bound = all(0 < len(rank.cpus) <= placement.threads_per_core for rank in placement.masks)
    has_spare = (placement.bindable or 1 << 20) > len(used_cpus(placement.masks))
    if not is_repeated or has_own_cpus or not is_bound or not has_spare:
        return None
    title = "launches that run side by side are bound to the same cores"
    evidence = [binder.why, f"each {binder.launcher.label} begins with the first core, and does not know of the others"]
    return build_finding("placement", "warning", title, evidence, binder.fixes[:1])


def _judge_sample(job: "SampledJob") -> Iterator[Finding]:
    # Only `inspect` needs the analysis of running processes, which is slow to import.
    from rankdoctor.analysis.placement.sampled import is_confined, sampled_masks

    evidence, numbers = [], set[int]()
    for host in job.sample.hosts:
        ranks = sampled_masks(host)
        unused = parse_cpu_list(host.cpus or "") - used_cpus(ranks)
        for crowd in find_crowds(ranks, None) if unused else ():
            if is_confined(host, crowd):
                shared = f"{crowd.threads} busy threads share {counted(len(crowd.cpus), 'CPU')} ({ranges(crowd.cpus)})"
                evidence.append(Evidence(f"on {host.name}, {shared}, and no rank has {ranges(unused)}", host.name))
                numbers.update(crowd.numbers)
    if evidence:
        yield build_finding(
            "placement",
            "warning",
            "busy threads are bound to too few CPUs, while other CPUs run no rank",
            evidence[:2],
            [_WIDER],
            retry=None,
            hosts=dict.fromkeys(each.host or "" for each in evidence),
            ranks=sorted(numbers),
        )
