"""A host has more ranks than GPUs, or a rank asks for a GPU that it cannot see.

You will have seen:

    CUDA error: invalid device ordinal
    Duplicate GPU detected : rank 2 and rank 0 both on CUDA device 1000

    torchrun --nproc_per_node 8 train.py    # before, on four GPUs
    torchrun --nproc_per_node 4 train.py    # after

Each rank is judged by its own CUDA_VISIBLE_DEVICES. Where Slurm binds GPUs to tasks, every task's GPU may be called 0:
tasks are then not compared, and code that selects its local rank is what fails.

Sharing is an error under NCCL. It is a warning in exclusive mode, and under `torchrun` and its kin where
the backend is not known. Otherwise it may be meant, and gives a note, or nothing under MPS.

In a manifest, the ranks of a pod are compared with its GPU limit. In a script, the ranks on a node are compared with
the GPUs that the job requests, or that CUDA_VISIBLE_DEVICES lists. In both, sharing is an error if the file shows that
the job uses NCCL, is not reported if the program is told to use Gloo, and is otherwise a warning. A job with
`--exclusive` may get more GPUs than it requests, so that number is not used.
"""

import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from rankdoctor.analysis.fixes import changed
from rankdoctor.analysis.gpu.job import VISIBLE, GpuJob, drivers, entries
from rankdoctor.analysis.job_files.text import evidence_at
from rankdoctor.analysis.placement.gpu_sharing import NcclUse, judge_sharing, nccl_allows_sharing, nccl_use
from rankdoctor.analysis.placement.launch_counts import runs_python
from rankdoctor.analysis.placement.placement import Placement
from rankdoctor.analysis.placement.pods import attach_to_launch, pod_placements, span_for
from rankdoctor.analysis.placement.scripts import script_placements
from rankdoctor.data.cuda import cuda
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.cuda import Driver
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence, Finding, Fix, Severity
from rankdoctor.model.views import Rank
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import extent, shown
from rankdoctor.text.wording import counted

STAGE = Stage.INITIALISE
READS = "both"
_WHAT = "ranks against visible GPUs"
_BINDS = re.compile(r"--(gpus-per-task|gpu-bind|ntasks-per-gpu|tres-bind|tres-per-task)")
_UNBOUND = re.compile(r"(--gpu-bind[= ]|gres/gpu:)(verbose,)?none")
_BINDINGS = ("SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_NTASKS_PER_GPU", "SLURM_TRES_BIND")
_GRANTS = ("SLURM_STEP_GPUS", "NVIDIA_VISIBLE_DEVICES")
"""The host's own names for the GPUs that a task or a container was given. Inside it, they count from 0 again."""


class Seat(NamedTuple):
    job: GpuJob
    driver: Driver
    rank: Rank
    gpus: tuple[str, ...]


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        for placement in (*script_placements(context), *pod_placements(context)):
            if finding := _in_job_file(context, placement):
                yield finding
        return
    pools: dict[Hashable, list[Seat]] = {}
    for job, driver in drivers(context):
        host = job.host
        if not driver.gpus or (host.is_idle and not job.has_cuda) or context.probe_results[host.group].breakdown:
            continue
        if host.group.numbering and host.group.numbering.counts_gpus():
            yield host.passed(_WHAT)
            continue
        if any(UNKNOWN in (mask or "") for mask in job.masks):
            yield host.unchecked(_WHAT, f"{VISIBLE} is set to a value that cannot be evaluated", required=False)
            continue
        bound = _is_bound(job)
        for rank in host.view.ranks:
            given = [rank.own.get(name, host.view.env.get(name)) for name in (*_GRANTS, *["SLURM_PROCID"] * bound)]
            seat = Seat(job, driver, rank, _gpus(job, driver, rank, bound))
            pools.setdefault((host.group.launch, host.name, *given), []).append(seat)
    for seats in pools.values():
        finding = next(filter(None, (_out_of_range(seat, seats) for seat in seats)), None) or _shared(seats)
        yield finding or seats[0].job.host.passed(_WHAT)


def _in_job_file(context: JobContext, placement: Placement) -> Finding | None:
    ranks, gpus, origin, group = placement.ranks, placement.gpus, placement.ranks_origin, placement.group
    if not gpus or ranks <= gpus or not _may_use_gpus(placement):
        return None
    nccl, sign = nccl_use(placement)
    verdict = judge_sharing(nccl, placement.variables)
    if not verdict or not verdict.reason:
        return None
    reason = f"`{shown(sign)}` shows that the job uses NCCL, and {verdict.reason}" if sign else verdict.reason
    evidence = [*evidence_at(placement.gpus_origin, f"gives {placement.host} {counted(gpus, 'GPU')}"), Evidence(reason)]
    edits = replaced(origin, str(gpus)) if parse_count(origin) == ranks else ()
    fixes = [
        Fix(
            f"start {counted(gpus, 'rank')} on each {'pod' if placement.role else 'node'}, one for each GPU",
            edits=edits,
        ),
        Fix(f"give {placement.host} {ranks} GPUs"),
    ]
    title = f"{placement.host} has {ranks} ranks for {counted(gpus, 'GPU')}"
    word = placement.launcher.words[0] if placement.launcher and not extent(origin) else origin
    finding = build_finding(
        "gpu-assignment", verdict.severity, title, evidence, fixes, at=span_for(context, word, group)
    )
    return attach_to_launch(context, finding, group, origin, placement.gpus_origin)


def _may_use_gpus(placement: Placement) -> bool:
    """Return whether every rank is likely to use a GPU. A compiled MPI program may well have ranks that use none."""
    if placement.expects_gpu_per_rank or not placement.group:
        return True
    return runs_python(placement.group) or any(word.endswith("_perf") for word in placement.group.program.words[:1])


def _is_bound(job: GpuJob) -> bool:
    flags = " ".join(
        word for launcher in job.host.group.launchers if launcher.convention == "slurm" for word in launcher.words
    )
    if _UNBOUND.search(f"{flags} --gpu-bind={job.env.get('SLURM_GPU_BIND')} {job.env.get('SLURM_TRES_BIND')}"):
        return False
    named = any(name in job.env for name in _BINDINGS) or "gpu" in job.env.get("SLURM_TRES_PER_TASK", "")
    return named or bool(_BINDS.search(flags))


def _gpus(job: GpuJob, driver: Driver, rank: Rank, bound: bool) -> tuple[str, ...]:
    mask, count = job.mask(rank), len(driver.gpus)
    real = [str(at) for at in range(count)] if job.visible is None else entries(job.visible)[:count]
    if mask is None or len(job.masks) == 1:
        return tuple(real)
    names = entries(mask)
    # One rank has asked for all. It cannot speak for another task's devices, nor for more than one MIG instance.
    if bound or not all(map(str.isdecimal, names)):
        return tuple(names)
    return tuple(names[: [*(name in real for name in names), False].index(False)])


def _out_of_range(seat: Seat, seats: list[Seat]) -> Finding | None:
    job, host = seat.job, seat.job.host
    choices = [use for use in job.uses if use.device is not None]
    env = host.view.env_of(seat.rank) if choices else {}
    for use in sorted(choices, key=lambda use: use.kind != "uses"):
        index = env.get(use.device, "") if isinstance(use.device, str) else str(use.device)
        if not index.isdecimal() or int(index) < len(seat.gpus):
            continue
        reached, by_rank = job.reaches(use, env), isinstance(use.device, str)
        counts = any("device_count" in each.place.text for each in job.uses)
        if (not reached and not by_rank) or (counts and not (reached and use.kind == "uses")):
            continue
        asks = host.evidence(
            f"{'selects' if reached else 'may select'} GPU {index}" + f", by {use.device}" * by_rank, use.place
        )
        severity: Severity = "error" if reached and (use.kind == "uses" or _nccl(job)) else "warning"
        fixes = _fewer(seats) if by_rank else [Fix("select a GPU that the rank has, counting from 0")]
        if by_rank and (len(job.masks) > 1 or _is_bound(job)):
            fixes = [Fix("select GPU 0, or let every rank see all of its host's GPUs (`--gpus-per-node` in Slurm)")]
        return _finding(
            seat,
            severity,
            f"a rank {'selects' if reached else 'may select'} a GPU that it cannot see",
            [asks, _sees(seat)],
            fixes,
        )
    if not seat.gpus and job.demand:
        return _finding(seat, "error", "a rank has no GPU", [_sees(seat), job.demand], _fewer(seats))
    return None


def _shared(seats: list[Seat]) -> Finding | None:
    # Ranks share for certain when those with one set of GPUs outnumber it.
    alike: dict[frozenset[str], list[Seat]] = {}
    for seat in seats:
        alike.setdefault(frozenset(seat.gpus), []).append(seat)
    crowd = next((each for gpus, each in alike.items() if 0 < len(gpus) < len(each)), None)
    if crowd is None:
        return None
    seat = crowd[-1]
    job, host, launcher = seat.job, seat.job.host, seat.job.host.group.numbering
    nccl: NcclUse = "none"
    if _nccl(job):
        nccl = "certain"
    elif launcher and launcher.convention in cuda().one_each.conventions and _may_use_nccl(job) and not _wraps(job):
        nccl = "possible"
    verdict = judge_sharing(nccl, job.env, all(gpu.exclusive for gpu in seat.driver.gpus))
    if verdict is None:
        return None
    evidence = [host.evidence(f"{len(crowd)} ranks have the same {counted(len(seat.gpus), 'GPU')}"), _sees(seat)]
    if job.call and nccl == "certain":
        evidence.append(host.evidence(f"starts NCCL, and {verdict.reason}", job.call.call.place))
    elif verdict.reason:
        evidence.append(host.evidence(verdict.reason))
    return _finding(seat, verdict.severity, "there are more ranks than GPUs", evidence, _fewer(crowd))


def _wraps(job: GpuJob) -> bool:
    """Whether the job takes its GPU modulo a count, and starts no process group that could mind."""
    return job.call is None and any(" % " in use.place.text for use in job.uses)


def _may_use_nccl(job: GpuJob) -> bool:
    backends = job.call.call.backends if job.call else None
    return not nccl_allows_sharing(job.env) and (
        backends is None or any(not each or "nccl" in each for each in backends)
    )


def _nccl(job: GpuJob) -> bool:
    return bool(job.call and job.call.certain and job.call.call.backends == ("nccl",)) and _may_use_nccl(job)


def _sees(seat: Seat) -> Evidence:
    mask, who = seat.job.mask(seat.rank), "the process" if seat.rank.number is None else f"rank {seat.rank.number}"
    given = f", with {VISIBLE}=`{mask}`" * (mask is not None)
    return seat.job.host.evidence(f"{who} sees {counted(len(seat.gpus), 'GPU')}{given}")


def _fewer(seats: list[Seat]) -> list[Fix]:
    host, count = seats[0].job.host, len({gpu for seat in seats for gpu in seat.gpus})
    launcher, title = host.group.numbering, f"start {counted(count, 'rank')} on each host, one for each GPU"
    if isinstance(launcher, Torchrun) and count:
        return changed(
            host, title, launcher, launcher.with_options([f"--nproc_per_node={count}"], ["--nproc_per_node"])
        )
    return [Fix(f"{title}, or give the ranks more GPUs")]


def _finding(seat: Seat, severity: Severity, title: str, evidence: list[Evidence], fixes: list[Fix]) -> Finding:
    finding = build_finding("gpu-assignment", severity, title, evidence, fixes)
    return seat.job.host.report(finding)
