"""For a launcher that starts a Slurm step from inside another step: asks whether the new one would have to wait.

The probe's own launch cannot show that, since it always overlaps.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.launcher import LaunchPoint, without
from rankdoctor.launch.slurm.values import is_step, release_in

_TRIAL = '"$@" --nodelist="$SLURMD_NODENAME" /bin/true 2>&1; :'
_ONE_TASK = ("--immediate=1", "--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--mpi=none", "--input=none")


class Nesting(NamedTuple):
    release: tuple[int, ...]
    exact: bool
    """The new step asks for its tasks' CPUs alone. Any other wants all that the job has on its nodes."""
    refusal: str | None
    """What Slurm said to a trial step on this node, if it was busy. Only a step outside the command is tried."""


def nesting(point: LaunchPoint, word: str, srun: str, env: Mapping[str, str], exact: bool = False) -> Nesting | None:
    """None outside a step, and where the environment lets steps overlap. `word` is the launcher's."""
    if not is_step(env.get("SLURM_STEP_ID", "")) or "SLURM_OVERLAP" in env:
        return None
    # srun does not even tell its version under the id that a model's job has.
    version = without(["SLURM_JOB_ID", "SLURM_JOBID"], [srun, "--version"])
    trial = ["/bin/sh", "-c", _TRIAL, "sh", srun, *_ONE_TASK, *["--exact"] * exact]
    trial = without(grammar("srun").harmful_twins(dict(env)), trial)
    is_outside = not any(launcher.convention or launcher.queues for launcher, _ in point.path)
    tries = is_outside and not grammar("srun").refused_twins(dict(env)) and "PYXIS_CONTAINER_IMAGE" not in env
    launcher_env = point.resolver.launcher_env(point.path, word, (), [version, *[trial] * tries])
    if launcher_env is None or " ".join(version) not in launcher_env.outputs:
        return None
    busy = re.search(
        r"(?m)^.*Unable to create step.*(busy|temporarily).*", launcher_env.outputs.get(" ".join(trial), "")
    )
    return Nesting(release_in(launcher_env.outputs[" ".join(version)]), exact, busy[0] if busy else None)
