"""A launcher starts a Slurm step from inside another step, which holds the CPUs that it needs.

You will have seen a job that prints nothing, or in time:

    srun: Job 4711 step creation temporarily disabled, retrying (Requested nodes are busy)

Since Slurm 20.11 steps do not share CPUs unless they are told to. The inner step waits for the outer one to end, and
the outer one for the inner. It happens in the shell of `srun --pty bash`, and when a batch script is started with
`srun` in place of `sbatch`. Before Slurm 23.11 it also stops an `mpirun`, which starts its daemons with `srun`.

    srun python train.py             # before, in the shell of `srun --pty bash`
    srun --overlap python train.py   # after

The shell of `salloc` and a batch script hold no CPUs. A step that fits on the nodes which the outer one leaves free
is not reported.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from rankdoctor.engine.context import Outcome, Scene, Stage
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiHop
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.launch.slurm.steps import Nesting
from rankdoctor.launch.slurm.values import leading_number, per_node
from rankdoctor.model.report import Evidence, Finding, Fix

STAGE = Stage.LAUNCH

_SIZING = ("--nodes", "--ntasks", "--nodelist", "--exclude", "--relative", "--nodefile")


class _Holder(NamedTuple):
    """The outer step."""

    hop: Srun | None
    """None for the one in which rankdoctor was started."""
    free_nodes: int
    evidence: str


def judge(scene: Scene) -> Iterator[Outcome]:
    for group in scene.job.groups:
        for at, hop in enumerate(group.hops):
            if isinstance(hop, Srun | MpiHop) and hop.station and hop.nesting and hop.nesting.release >= (20, 11):
                holder = _holder(group, at, hop.nesting, hop.station.env)
                if holder and _waits(hop, hop.nesting, hop.station.env, holder):
                    finding = _finding(scene, hop, hop.station.env, holder)
                    yield replace(scene.placed(finding, group, hop.station.host, by_model=True), hosts=())


def _holder(group: Group, at: int, nesting: Nesting, env: dict[str, str]) -> _Holder | None:
    outer = next((hop for hop in reversed(group.hops[:at]) if hop.convention or hop.queues), None)
    job_nodes, step_nodes = (leading_number(env.get(f"SLURM_{each}_NUM_NODES")) for each in ("JOB", "STEP"))
    free = job_nodes - step_nodes
    if outer is None:
        said = f"in a trial of one task on this node, it said: {nesting.refusal}"
        return _Holder(None, free, said) if nesting.refusal else None
    if not isinstance(outer, Srun) or outer.overlaps or outer.unknown or len(outer.children) > 1:
        return None
    if outer.modelled and outer.job and outer.options.has(*_SIZING):
        return None  # Its model does not tell how much of the job it takes.
    if nesting.exact and outer.exact and not _takes_all_cpus(env):
        return None
    return _Holder(outer, free, "the `srun` in front of it is not given `--overlap`, and keeps its CPUs to itself")


def _takes_all_cpus(env: dict[str, str]) -> bool:
    most = max(per_node(env.get("SLURM_JOB_CPUS_PER_NODE", "")), default=0)
    is_even = "," not in env.get("SLURM_STEP_TASKS_PER_NODE", ",")
    return is_even and 0 < most <= leading_number(env.get("SLURM_CPUS_ON_NODE"))


def _waits(hop: Srun | MpiHop, nesting: Nesting, env: dict[str, str], holder: _Holder) -> bool:
    if isinstance(hop, MpiHop):
        # Later releases let an MPI's daemons start beside any step.
        return hop.crosses and nesting.release < (23, 11) and not holder.free_nodes
    nodes = leading_number(hop.options.value("--nodes") or env.get("SLURM_JOB_NUM_NODES"))
    tasks = leading_number(hop.options.value("--ntasks") or env.get("SLURM_NTASKS"))
    return min(nodes, tasks or nodes) > holder.free_nodes


def _finding(scene: Scene, hop: Srun | MpiHop, env: dict[str, str], holder: _Holder) -> Finding:
    if holder.hop and leading_number(env.get("SLURM_STEP_NUM_TASKS")) > 1:
        # With --overlap, each of the outer tasks would start a job of its own.
        fixes = [Fix("leave the outer `srun` out, or submit the script with `sbatch`: every task runs all of it")]
    else:
        words = hop.overlapping() if isinstance(hop, Srun) else ["env", "SLURM_OVERLAP=1", *hop.words]
        fixes = [scene.fix("let the new step share the CPUs", hop, words)]
    step = f"{env.get('SLURM_JOB_ID')}.{env['SLURM_STEP_ID']}"
    where = "a step of its own job" if holder.hop else f"the step {step}"
    return Finding(
        category="resources",
        severity="error",
        confidence="likely" if holder.hop else "confirmed",
        subject="--overlap",
        title=f"{hop.label} would wait for CPUs that another step holds",
        evidence=(Evidence(f"{hop.label} is started inside {where}, without `--overlap`"), Evidence(holder.evidence)),
        fixes=tuple(fixes),
    )
