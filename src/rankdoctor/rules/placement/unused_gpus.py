"""A job asks for GPUs on which it starts no rank.

The job runs, but on only some of its GPUs. `mpirun` fills one pod's slots before it moves to the next. So if workers
are added and `-np` is not raised, the new workers stay idle.

    mpirun -np 8 ...     # before, with two workers of 8 slots
    mpirun -np 16 ...    # after

A pod with no rank is a warning. A pod with fewer `torchrun` ranks than GPUs is a note, because a rank may use several.

In a batch script, these are warnings: nodes on which no launch starts a rank (see `idle-nodes`); a CUDA_VISIBLE_DEVICES
that hides some of the job's GPUs; fewer ranks than GPUs, if their PyTorch code is seen to use one GPU each; and a
multi-node `accelerate launch` whose `--num_processes`, which is the total, equals the number of GPUs on one node.
"""

from collections.abc import Iterator

from rankdoctor.analysis.placement.idle_gpus import find_idle_gpus
from rankdoctor.analysis.placement.nodes import find_idle_nodes
from rankdoctor.analysis.placement.placement import Placement
from rankdoctor.analysis.placement.pods import attach_to_launch, fix_count, gpu_limit_evidence, pod_placements, span_for
from rankdoctor.analysis.placement.scripts import find_single_node_totals
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.mpi.hosts import total_slots
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.text.wording import counted

STAGE = Stage.RUN
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    idle_nodes = list(find_idle_nodes(context, with_gpus=True))
    yield from idle_nodes or find_idle_gpus(context)
    if not context.model:
        return
    yield from find_single_node_totals(context)
    # If a pod runs several launches, the smaller ones are probably preparation steps.
    largest = {each.role: each for each in sorted(pod_placements(context), key=_size)}
    for placement in largest.values():
        role = placement.role
        ranks = placement.ranks
        group = placement.group
        launcher = placement.launcher
        if not role or not role.gpus or not launcher or ranks > role.gpus:
            continue
        if isinstance(launcher, MpiLauncher):
            hosts, size = launcher.hosts(0), launcher.options.value("--np", "-np")
            idle = len(hosts) - len({rank.host for rank in launcher.ranks[0]})
            if not (idle and size):
                continue
            fix = fix_count("start ranks in every pod", size, min(total_slots(hosts) or 0, ranks * len(hosts)))
            title = f"{launcher.label} starts no rank in {idle} of {counted(len(hosts), 'pod')}"
            evidence: list[Evidence | str] = [
                f"it starts {counted(len(launcher.ranks[0]), 'rank')}, up to {ranks} in a pod",
                gpu_limit_evidence(role),
            ]
            fixes = [fix, Fix("ask for fewer workers")]
            finding = build_finding(
                "gpu-assignment", "warning", title, evidence, fixes, at=span_for(context, size, group)
            )
        elif ranks < role.gpus:
            word = placement.ranks_origin
            title = f"{role.name} has {counted(ranks, 'rank')} for {role.gpus} GPUs"
            fixes = [fix_count("start one rank for each GPU", word, role.gpus)]
            finding = build_finding(
                "gpu-assignment", "note", title, [gpu_limit_evidence(role)], fixes, at=span_for(context, word, group)
            )
        else:
            continue
        yield attach_to_launch(context, finding, group)


def _size(placement: Placement) -> int:
    """Return the ranks of an MPI launch, or else the ranks in one pod."""
    launcher = placement.launcher
    return len(launcher.ranks[0]) if isinstance(launcher, MpiLauncher) else placement.ranks
