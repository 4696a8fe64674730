"""A launcher starts several copies of another launcher, and each of those starts the whole job.

You will have seen every line of the output several times, a job that hangs at its start, or:

    There are not enough slots available in the system

`srun` and `mpirun` both find the allocation and start the ranks in it, so a launch needs only one of them.

    srun mpirun ./solver    # before
    mpirun ./solver         # after

It is an error if the one launcher directly starts the other on several nodes, and otherwise a warning. These are not
reported: an outer launcher that starts one copy, a script between the two that looks at its rank, and an inner launcher
that names its hosts.
"""

from collections.abc import Iterator

from rankdoctor.analysis.placement.allocation import attach_to_group, tells_ranks_apart
from rankdoctor.analysis.placement.launch_counts import count_processes
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.LAUNCH
READS = "both"
EXPLAINS = ("blocked-step", "duplicate-rank", "failed-launch", "too-few-slots", "crowded-cpus", "too-many-threads")


def judge(context: JobContext) -> Iterator[Outcome]:
    for group in context.job.groups:
        starters = [each for each in group.launchers if isinstance(each, Srun | MpiLauncher)]
        # `blocked-step` has the case of one `srun` inside another.
        if len(starters) < 2 or all(isinstance(each, Srun) for each in starters):
            continue
        if finding := _judge_pair(context, group, *starters[:2]):
            yield attach_to_group(context, group, finding)


def _judge_pair(
    context: JobContext, group: Group, outer: Srun | MpiLauncher, inner: Srun | MpiLauncher
) -> Finding | None:
    start, end = group.launchers.index(outer), group.launchers.index(inner)
    shells = [each for each in group.launchers[start:end] if isinstance(each, ShellTextLauncher)]
    counts = count_processes(context, group, end)
    copies = counts.copies or counts.per_node or 0
    if copies < 2 or tells_ranks_apart(shells):
        return None
    if inner.options.has("--host", "-hosts", "--nodelist"):
        return None
    fix = Fix(f"leave the outer launcher out: {inner.label} finds the allocation by itself")
    if not shells and (shorter := context.fix(fix.title, outer, outer.children[0].words)) != Fix(fix.title):
        fix = shorter
    return build_finding(
        "placement",
        "error" if counts.spans_nodes and not shells else "warning",
        f"{outer.label} starts {inner.label} {copies} times, and each starts a whole job",
        counts.evidence(),
        [fix],
        at=inner.words[0],
    )
