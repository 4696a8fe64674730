"""A host has more ranks than GPUs, or a rank asks for a GPU that it cannot see.

You will have seen:

    CUDA error: invalid device ordinal
    Duplicate GPU detected : rank 2 and rank 0 both on CUDA device 1000

    torchrun --nproc_per_node 8 train.py    # before, on four GPUs
    torchrun --nproc_per_node 4 train.py    # after

Each rank is judged by its own CUDA_VISIBLE_DEVICES, and on AMD's GPUs also by ROCR_VISIBLE_DEVICES and
HIP_VISIBLE_DEVICES. If Slurm binds GPUs to tasks, every task's GPU may have index 0. The tasks are then not compared,
and the fault is in code that selects a GPU by its local rank.

Sharing a GPU is an error under NCCL. It is a warning if the GPU is in exclusive mode, or if the backend is not known
and the launcher (`torchrun`, `accelerate`, `deepspeed` or `horovodrun`) expects one GPU for each rank. Otherwise it may
be deliberate, so it gives a note, or nothing under MPS.

In a manifest, the ranks of a pod are compared with its GPU limit. In a script, the ranks on a node are compared with
the GPUs that the job requests, or that CUDA_VISIBLE_DEVICES lists. In both, sharing is an error if the file shows that
the job uses NCCL, is not reported if the program is told to use Gloo, and is otherwise a warning. A job with
`--exclusive` may get more GPUs than it requests, so only its `--gpus` is used, which `srun` inherits. Under
`--gpus-per-task=1`, selecting a GPU by the task's local id is a warning.
"""

import re
from collections.abc import Hashable, Iterator
from itertools import takewhile
from typing import NamedTuple

from rankdoctor.analysis.fixes import fix_launcher_args
from rankdoctor.analysis.gpu.job import GpuJob, drivers
from rankdoctor.analysis.gpu.masks import describe_masks, mask_entries
from rankdoctor.analysis.job_files.text import evidence_at
from rankdoctor.analysis.placement.gpu_binding import find_selections_of_unbound_gpus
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
"""These hold the host's own names for the GPUs of a task or a container. Inside it, the GPUs count from 0 again."""


class RankGpus(NamedTuple):
    """One rank and the GPUs that it sees."""

    job: GpuJob
    driver: Driver
    rank: Rank
    gpus: tuple[str, ...]


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        for placement in (*script_placements(context), *pod_placements(context)):
            if finding := _judge_placement(context, placement):
                yield finding
        yield from find_selections_of_unbound_gpus(context)
        return
    pools: dict[Hashable, list[RankGpus]] = {}
    for job, driver in drivers(context):
        host = job.host
        if not driver.gpus or (host.is_idle and not job.has_gpu_code) or context.probe_results[host.group].breakdown:
            continue
        if host.group.numbering and host.group.numbering.counts_gpus():
            yield host.passed(_WHAT)
            continue
        if any(UNKNOWN in (mask or "") for mask in job.masks):
            yield host.unchecked(_WHAT, "the variable that selects the GPUs cannot be evaluated", required=False)
            continue
        bound = _is_bound(job)
        # Ranks that were granted different GPUs, or that Slurm binds, are in separate pools and are not compared.
        pool_variables = (*_GRANTS, "SLURM_PROCID") if bound else _GRANTS
        for rank in host.view.ranks:
            given = [rank.own.get(name, host.view.env.get(name)) for name in pool_variables]
            rank_gpus = RankGpus(job, driver, rank, _visible_gpus(job, driver, rank, bound))
            pools.setdefault((host.group.launch, host.name, *given), []).append(rank_gpus)
    for pool in pools.values():
        index_findings = (_check_device_index(each, pool) for each in pool)
        finding = next(filter(None, index_findings), None) or _check_sharing(pool)
        yield finding or pool[0].job.host.passed(_WHAT)


def _judge_placement(context: JobContext, placement: Placement) -> Finding | None:
    ranks = placement.ranks
    gpus = placement.gpus
    origin = placement.ranks_origin
    group = placement.group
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
    """Return whether every rank is likely to use a GPU. An MPI program may well have ranks that use none."""
    if placement.expects_gpu_per_rank or not placement.group:
        return True
    if any(re.search(r"(?<![a-z])mpi\w*\.py$|^mpi4py$", word) for word in placement.group.program.words[:4]):
        return False
    return runs_python(placement.group) or any(word.endswith("_perf") for word in placement.group.program.words[:1])


def _is_bound(job: GpuJob) -> bool:
    """Return whether Slurm binds GPUs to tasks."""
    flags = " ".join(
        word for launcher in job.host.group.launchers if launcher.convention == "slurm" for word in launcher.words
    )
    if _UNBOUND.search(f"{flags} --gpu-bind={job.env.get('SLURM_GPU_BIND')} {job.env.get('SLURM_TRES_BIND')}"):
        return False
    named = any(name in job.env for name in _BINDINGS) or "gpu" in job.env.get("SLURM_TRES_PER_TASK", "")
    return named or bool(_BINDS.search(flags))


def _visible_gpus(job: GpuJob, driver: Driver, rank: Rank, bound: bool) -> tuple[str, ...]:
    """Return the GPUs that the rank sees, by their names in its mask."""
    mask, count = job.mask(rank), len(driver.gpus)
    real = [str(at) for at in range(count)] if job.visible is None else mask_entries(job.visible)[:count]
    if mask is None or len(job.masks) == 1:
        return tuple(real)
    names = mask_entries(mask)
    # One rank queried the driver for all. It cannot see another task's devices, or more than one MIG instance.
    if bound or not all(map(str.isdecimal, names)):
        return tuple(names)
    return tuple(takewhile(lambda name: name in real, names))


def _check_device_index(rank_gpus: RankGpus, pool: list[RankGpus]) -> Finding | None:
    """Return a finding if the rank selects a GPU that it cannot see, or needs one and has none."""
    job, host = rank_gpus.job, rank_gpus.job.host
    choices = [use for use in job.uses if use.device is not None]
    env = host.view.env_of(rank_gpus.rank) if choices else {}
    for use in sorted(choices, key=lambda use: use.kind != "uses"):
        index = env.get(use.device, "") if isinstance(use.device, str) else str(use.device)
        if not index.isdecimal() or int(index) < len(rank_gpus.gpus):
            continue
        reached, by_rank = job.reaches(use, env), isinstance(use.device, str)
        counts_devices = any("device_count" in each.place.text for each in job.uses)
        if (not reached and not by_rank) or (counts_devices and not (reached and use.kind == "uses")):
            continue
        by_variable = f", by {use.device}" if by_rank else ""
        selection = host.evidence(f"{'selects' if reached else 'may select'} GPU {index}{by_variable}", use.place)
        severity: Severity = "error" if reached and (use.kind == "uses" or _certainly_uses_nccl(job)) else "warning"
        fixes = _fewer_ranks_fixes(pool) if by_rank else [Fix("select a GPU that the rank has, counting from 0")]
        if by_rank and (len(job.masks) > 1 or _is_bound(job)):
            fixes = [Fix("select GPU 0, or let every rank see all of its host's GPUs (`--gpus-per-node` in Slurm)")]
        return _finding(
            rank_gpus,
            severity,
            f"a rank {'selects' if reached else 'may select'} a GPU that it cannot see",
            [selection, _visible_evidence(rank_gpus)],
            fixes,
        )
    if not rank_gpus.gpus and job.required_by:
        return _finding(
            rank_gpus,
            "error",
            "a rank has no GPU",
            [_visible_evidence(rank_gpus), job.required_by],
            _fewer_ranks_fixes(pool),
        )
    return None


def _check_sharing(pool: list[RankGpus]) -> Finding | None:
    """Return a finding if the ranks that see the same set of GPUs outnumber those GPUs."""
    by_gpus: dict[frozenset[str], list[RankGpus]] = {}
    for rank_gpus in pool:
        by_gpus.setdefault(frozenset(rank_gpus.gpus), []).append(rank_gpus)
    sharing = next((each for gpus, each in by_gpus.items() if 0 < len(gpus) < len(each)), None)
    if sharing is None:
        return None
    rank_gpus = sharing[-1]
    job, host, launcher = rank_gpus.job, rank_gpus.job.host, rank_gpus.job.host.group.numbering
    nccl: NcclUse = "none"
    if _certainly_uses_nccl(job):
        nccl = "certain"
    elif (
        launcher
        and launcher.convention in cuda().one_each.conventions
        and _may_use_nccl(job)
        and not _wraps_device_index(job)
    ):
        nccl = "possible"
    verdict = judge_sharing(nccl, job.env, all(gpu.exclusive for gpu in rank_gpus.driver.gpus))
    if verdict is None:
        return None
    evidence = [
        host.evidence(f"{len(sharing)} ranks have the same {counted(len(rank_gpus.gpus), 'GPU')}"),
        _visible_evidence(rank_gpus),
    ]
    if job.call and nccl == "certain":
        evidence.append(host.evidence(f"starts NCCL, and {verdict.reason}", job.call.call.place))
    elif verdict.reason:
        evidence.append(host.evidence(verdict.reason))
    return _finding(
        rank_gpus, verdict.severity, "there are more ranks than GPUs", evidence, _fewer_ranks_fixes(sharing)
    )


def _wraps_device_index(job: GpuJob) -> bool:
    """Return whether the job picks its GPU modulo a count, and starts no process group that could reject sharing."""
    return job.call is None and any(" % " in use.place.text for use in job.uses)


def _may_use_nccl(job: GpuJob) -> bool:
    backends = job.call.call.backends if job.call else None
    return not nccl_allows_sharing(job.env) and (
        backends is None or any(not each or "nccl" in each for each in backends)
    )


def _certainly_uses_nccl(job: GpuJob) -> bool:
    return bool(job.call and job.call.certain and job.call.call.backends == ("nccl",)) and _may_use_nccl(job)


def _visible_evidence(rank_gpus: RankGpus) -> Evidence:
    masks = rank_gpus.job.masks_of(rank_gpus.rank)
    who = "the process" if rank_gpus.rank.number is None else f"rank {rank_gpus.rank.number}"
    given = f", with {describe_masks(masks)}" if masks else ""
    return rank_gpus.job.host.evidence(f"{who} sees {counted(len(rank_gpus.gpus), 'GPU')}{given}")


def _fewer_ranks_fixes(pool: list[RankGpus]) -> list[Fix]:
    host, count = pool[0].job.host, len({gpu for rank_gpus in pool for gpu in rank_gpus.gpus})
    launcher = host.group.numbering
    title = f"start {counted(count, 'rank')} on each host, one for each GPU"
    if isinstance(launcher, Torchrun) and count:
        return fix_launcher_args(
            host, title, launcher, launcher.with_options([f"--nproc_per_node={count}"], ["--nproc_per_node"])
        )
    return [Fix(f"{title}, or give the ranks more GPUs")]


def _finding(
    rank_gpus: RankGpus, severity: Severity, title: str, evidence: list[Evidence], fixes: list[Fix]
) -> Finding:
    finding = build_finding("gpu-assignment", severity, title, evidence, fixes)
    return rank_gpus.job.host.report(finding)
