"""A launcher starts a Slurm step from inside another step, which holds the CPUs that it needs.

You will have seen a job that prints nothing, or eventually:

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

from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.launch.slurm.steps import Nesting
from rankdoctor.launch.slurm.values import expand_node_counts
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.counts import leading_count

STAGE = Stage.LAUNCH

_SIZING = ("--nodes", "--ntasks", "--nodelist", "--exclude", "--relative", "--nodefile")


class _OuterStep(NamedTuple):
    """The step that holds the CPUs."""

    launcher: Srun | None
    """The `srun` that starts it, or None for the step in which rankdoctor itself was started."""
    free_nodes: int
    evidence: str


def judge(context: JobContext) -> Iterator[Outcome]:
    for group in context.job.groups:
        for at, launcher in enumerate(group.launchers):
            if (
                isinstance(launcher, Srun | MpiLauncher)
                and launcher.launcher_env
                and launcher.nesting
                and launcher.nesting.release >= (20, 11)
            ):
                outer_step = _outer_step(group, at, launcher.nesting, launcher.launcher_env.env)
                if outer_step and _waits(launcher, launcher.nesting, launcher.launcher_env.env, outer_step):
                    finding = _finding(context, launcher, launcher.launcher_env.env, outer_step)
                    yield replace(
                        context.place_finding(finding, group, launcher.launcher_env.host, by_model=True), hosts=()
                    )


def _outer_step(group: Group, at: int, nesting: Nesting, env: dict[str, str]) -> _OuterStep | None:
    outer = next(
        (launcher for launcher in reversed(group.launchers[:at]) if launcher.convention or launcher.queues), None
    )
    job_nodes, step_nodes = (leading_count(env.get(f"SLURM_{each}_NUM_NODES")) for each in ("JOB", "STEP"))
    free = job_nodes - step_nodes
    if outer is None:
        evidence = f"a trial step of one task on this node printed: {nesting.refusal}"
        return _OuterStep(None, free, evidence) if nesting.refusal else None
    if not isinstance(outer, Srun) or outer.overlaps or outer.unknown or len(outer.children) > 1:
        return None
    if outer.modelled and outer.job and outer.options.has(*_SIZING):
        return None  # Its model does not show how much of the job it uses.
    if nesting.exact and outer.exact and not _takes_all_cpus(env):
        return None
    return _OuterStep(outer, free, "the `srun` in front of it is not given `--overlap`, and so does not share its CPUs")


def _takes_all_cpus(env: dict[str, str]) -> bool:
    most = max(expand_node_counts(env.get("SLURM_JOB_CPUS_PER_NODE", "")), default=0)
    is_even = "," not in env.get("SLURM_STEP_TASKS_PER_NODE", ",")
    return is_even and 0 < most <= leading_count(env.get("SLURM_CPUS_ON_NODE"))


def _waits(launcher: Srun | MpiLauncher, nesting: Nesting, env: dict[str, str], outer_step: _OuterStep) -> bool:
    if isinstance(launcher, MpiLauncher):
        # Later releases let an MPI's daemons start beside any step.
        return launcher.is_remote and nesting.release < (23, 11) and not outer_step.free_nodes
    nodes = leading_count(launcher.options.value("--nodes") or env.get("SLURM_JOB_NUM_NODES"))
    tasks = leading_count(launcher.options.value("--ntasks") or env.get("SLURM_NTASKS"))
    return min(nodes, tasks or nodes) > outer_step.free_nodes


def _finding(context: JobContext, launcher: Srun | MpiLauncher, env: dict[str, str], outer_step: _OuterStep) -> Finding:
    if outer_step.launcher and leading_count(env.get("SLURM_STEP_NUM_TASKS")) > 1:
        # With --overlap, each of the outer tasks would start a job of its own.
        fixes = [Fix("leave the outer `srun` out, or submit the script with `sbatch`: every task runs all of it")]
    else:
        words = launcher.overlapping() if isinstance(launcher, Srun) else ["env", "SLURM_OVERLAP=1", *launcher.words]
        fixes = [context.fix("let the new step share the CPUs", launcher, words)]
    step = f"{env.get('SLURM_JOB_ID')}.{env['SLURM_STEP_ID']}"
    where = "a step of its own job" if outer_step.launcher else f"the step {step}"
    return build_finding(
        "resources",
        "error",
        f"{launcher.label} would wait for CPUs that another step holds",
        [Evidence(f"{launcher.label} is started inside {where}, without `--overlap`"), Evidence(outer_step.evidence)],
        fixes,
        confidence="likely" if outer_step.launcher else "confirmed",
        subject="--overlap",
    )
