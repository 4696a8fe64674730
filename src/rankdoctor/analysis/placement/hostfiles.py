"""Counts the slots in Open MPI's hostfile, in a Slurm job that is only modelled.

In an allocation a hostfile only narrows it: each host that it lists has its `slots=` or its tasks, whichever is less.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rankdoctor.analysis.job_files.text import request_of
from rankdoctor.analysis.placement.launch_counts import may_oversubscribe, ranks_per_node
from rankdoctor.engine.context import JobContext
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.hosts import openmpi_hostfile
from rankdoctor.launch.mpi.openmpi import OpenMpi
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.base import SlurmAllocator
from rankdoctor.model.report import Evidence, Finding, Fix, Unchecked
from rankdoctor.text.counts import parse_count
from rankdoctor.text.wording import counted

_FROM_HARDWARE = re.compile(r"SLURM_(CPUS_ON_NODE|JOB_CPUS_PER_NODE|TASKS_PER_NODE|GPUS_ON_NODE)")
_SAME_FOR_ALL_NODES = re.compile(
    r"(?m)^\s*#.*|\$\(\(|\[@\]|\| *sed ['\"]s/\\?\$/|\| *head -n? ?\d+"
    r"|(\$\(|`)scontrol show hostnames?[ \w$\"{}]*[)`]"
)
"""These parts of a script do the same whatever the nodes' names and hardware are."""
_CHOOSES_OR_ASKS = re.compile(r"\$\(|[`|\[<]|&&|\b(if|case|while|until)\b")
"""With any other condition, filter or command output, the model's hostfile may not be the job's."""
_DROPS_REPEATS = re.compile(r"\buniq\b|\bsort( +-\w+)* +-\w*u")
_COUNTS_REPEATS = re.compile(r"\buniq +-c\b")


class Slots(NamedTuple):
    """The most ranks that a hostfile allows."""

    ranks: int
    doubt: str | None = None
    """The reason why the real job's hostfile may allow more, if there is one."""


def find_hostfile_slot_shortages(context: JobContext) -> Iterator[Finding | Unchecked]:
    """Yield the `too-few-slots` findings of hostfiles that no real launcher has read, and those that are not known."""
    for group in context.job.groups:
        request = request_of(context, group)
        if not request or not any(each.modelled for each, _ in group.each(SlurmAllocator)):
            continue
        for launcher, branch in group.each(OpenMpi):
            path = launcher.branches[branch].value("--hostfile")
            if path and not (launcher.unknown or launcher.options.has("--host") or may_oversubscribe(launcher)):
                yield from _judge(context, group, launcher, branch, request)


def _judge(
    context: JobContext, group: Group, launcher: OpenMpi, branch: int, request: JobRequest
) -> Iterator[Finding | Unchecked]:
    path = str(launcher.branches[branch].value("--hostfile"))
    ranks = parse_count(launcher.branches[branch].value("--np"))
    per_node = parse_count(ranks_per_node(launcher))
    if not (ranks or per_node) or any(each.line for each in launcher.bad_hostfiles):
        return
    what, text = f"the slots in `{path}`", launcher.hostfile_text(path)
    if text is None or (not text.strip() and launcher.is_hostfile_written(path)):
        yield Unchecked(what, "its text is not known before the job runs; --submit may show it", required=True)
        return
    # The model gives every node the same name, so each line is read as a host of its own.
    listed = [host.slots for line in re.sub(r"(?s)/\*.*?\*/", "", text).split("\n") for host in openmpi_hostfile(line)]
    if per_node and not ranks and all(listed):
        ranks = per_node * len(listed)
    script = _script_text(group) if launcher.is_hostfile_written(path) else None
    slots = _count_slots(listed, request.tasks_per_node if launcher.obeys_slurm else None, request, script)
    if not ranks or slots is None or ranks <= slots.ranks:
        return
    if script is None and context.why_may_exist(group, "file", path):
        slots = Slots(slots.ranks, "a line that was not run may change the file")
    if slots.doubt:
        yield Unchecked(what, f"they may be fewer than the {ranks} ranks, but {slots.doubt}", required=True)
        return
    source = "the script writes" if script else "the file has"
    finding = build_finding(
        "mpi",
        "error",
        f"{launcher.label} is asked for {ranks} ranks, and `{path}` leaves it {counted(slots.ranks, 'slot')}",
        [
            Evidence(f"{source} {counted(len(listed), 'host')}, with {_describe(listed)}"),
            Evidence("a host has the slots that the file gives it, and no more than its tasks in the job"),
        ],
        [Fix("list a slot for each rank, or leave the hostfile out: Open MPI takes its hosts from Slurm")],
        subject=path,
    )
    yield context.place_finding(finding, group, launcher.launcher_env.host, by_model=True)


def _count_slots(
    listed: list[int | None], per_node: int | None, request: JobRequest, script: str | None
) -> Slots | None:
    """Return the slots of the hosts in a file, or None if the file sets no limit.

    `per_node` is each host's share of the allocation, and `script` is the text that writes the file, if any does.
    """
    if not listed or not (all(listed) or per_node):
        return None
    if script and len(listed) == 1 and request.nodes != 1 and _DROPS_REPEATS.search(script):
        if not listed[0]:
            return None
        hosts = 1 if _COUNTS_REPEATS.search(script) else request.with_defaults().nodes or 1
        return Slots(listed[0] * hosts, "the file depends on the names of the job's nodes")
    count = sum(min(filter(None, (each, per_node))) for each in listed)
    if script and not request.nodes:
        return Slots(count, "Slurm chooses the number of nodes")
    if script and (_FROM_HARDWARE.search(script) or _CHOOSES_OR_ASKS.search(_SAME_FOR_ALL_NODES.sub("", script))):
        return Slots(count, "the file may depend on the nodes' names or hardware")
    return Slots(count)


def _script_text(group: Group) -> str:
    """Return the shell text that leads to a launch, with the files that it sources."""
    shells = [shell for shell, _ in group.each(ShellTextLauncher)]
    sourced = [note.text for shell in shells for note in shell.sourced.values() if not note.activates]
    return "\n".join([*(shell.text for shell in shells), *sourced])


def _describe(listed: list[int | None]) -> str:
    kinds = (f"`slots={each}`" if each else "no `slots=`" for each in dict.fromkeys(listed))
    return " or ".join(kinds)
