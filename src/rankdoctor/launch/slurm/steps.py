"""Finds out whether a Slurm step that is started inside another step would have to wait.

The probe's own launch cannot show that, since it always uses `--overlap`.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.launcher import LaunchPoint, run_with_env
from rankdoctor.launch.slurm.values import is_step, parse_release

_TRIAL = '"$@" --nodelist="$SLURMD_NODENAME" /bin/true 2>&1; :'
_ONE_TASK = ("--immediate=1", "--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--mpi=none", "--input=none")


class Nesting(NamedTuple):
    """What is known about a step that starts inside another step."""

    release: tuple[int, ...]
    exact: bool
    """Whether the new step requests only its tasks' CPUs. Otherwise it wants all of the job's CPUs on its nodes."""
    refusal: str | None
    """Slurm's answer to a trial step on this node, if it was busy.

    There is no trial if the command itself starts the outer step.
    """


def inspect_nesting(
    point: LaunchPoint, word: str, srun: str, env: Mapping[str, str], exact: bool = False
) -> Nesting | None:
    """Examine the step that the launcher `word` starts in. Return None if there is none, or if steps may overlap."""
    if not is_step(env.get("SLURM_STEP_ID", "")) or "SLURM_OVERLAP" in env:
        return None
    # With a modelled job's id in its environment, srun does not even print its version.
    version = run_with_env(["SLURM_JOB_ID", "SLURM_JOBID"], [srun, "--version"])
    trial = ["/bin/sh", "-c", _TRIAL, "sh", srun, *_ONE_TASK]
    if exact:
        trial.append("--exact")
    trial = run_with_env(grammar("srun").harmful_twins(dict(env)), trial)
    is_outside = not any(launcher.convention or launcher.queues for launcher, _ in point.path)
    may_try = is_outside and not grammar("srun").refused_twins(dict(env)) and "PYXIS_CONTAINER_IMAGE" not in env
    launcher_env = point.resolver.launcher_env(point.path, word, (), [version, trial] if may_try else [version])
    if launcher_env is None or " ".join(version) not in launcher_env.outputs:
        return None
    busy = re.search(
        r"(?m)^.*Unable to create step.*(busy|temporarily).*", launcher_env.outputs.get(" ".join(trial), "")
    )
    return Nesting(parse_release(launcher_env.outputs[" ".join(version)]), exact, busy[0] if busy else None)
