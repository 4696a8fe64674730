"""Open MPI refuses to run as root.

You will have seen this, most often in a container:

    mpirun has detected an attempt to run as root.

    mpirun -np 8 python train.py                       # before
    mpirun --allow-run-as-root -np 8 python train.py   # after

From version 4 on, setting both OMPI_ALLOW_RUN_AS_ROOT and OMPI_ALLOW_RUN_AS_ROOT_CONFIRM to 1 has the same effect. This
is reported only if the launcher itself refuses in a trial.
"""

from collections.abc import Iterator

from rankdoctor.analysis.mpi.builds import failed_mpi_launches
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix

STAGE = Stage.LAUNCH
EXPLAINS = ("failed-launch",)


def judge(context: JobContext) -> Iterator[Outcome]:
    for launch in failed_mpi_launches(context):
        launcher = launch.launcher
        if quoted := launch.quote("detected an attempt to run as root"):
            yield build_finding(
                "mpi",
                "error",
                f"{launcher.label} refuses to run as root",
                quoted,
                [
                    launch.fix("allow it", launcher.with_options(["--allow-run-as-root"])),
                    Fix("outside a container, launch as an ordinary user instead"),
                ],
                subject="--allow-run-as-root",
                launch=launch.group.launch,
                hosts=[launcher.launcher_env.host],
            )
