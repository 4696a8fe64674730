"""A command between the launcher and an MPI program removes the variables that a rank needs to find the others.

There is no error message. Every process is rank 0 of 1, does all the work alone, and exits with status 0.

`sudo`, `env -i` and containers with a clean environment drop the `PMIX_*` and `PMI_*` variables that the launcher
set. Put such a command before the launcher, or make it keep those variables.

    mpirun -n 4 sudo ./train                        # before
    sudo mpirun --allow-run-as-root -n 4 ./train    # after

This is reported only if a trial of the job's MPI library, which runs none of the job's code, gives a world size of 1.
"""

from collections.abc import Iterator

from rankdoctor.analysis.mpi.compatibility import (
    can_try_mpi_init,
    connection_variable,
    initialises_mpi,
    matches_launcher,
)
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.model.questions import StartMpi
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.CONNECT
EXPLAINS = ("failed-all-reduce",)


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        mpirun, library = host.group.numbering, host.view.facts.mpi
        if not (
            library
            and isinstance(mpirun, MpiLauncher)
            and initialises_mpi(host)
            and matches_launcher(host)
            and can_try_mpi_init(host)
        ):
            continue
        variable, launchers = connection_variable(library), host.group.launchers
        if variable in host.view.env_of(host.view.ranks[0]):
            continue
        dropper = next(
            (launcher for launcher in launchers[launchers.index(mpirun) + 1 :] if launcher.drop_reason(variable)), None
        )
        ranks = sum(len(each.view.ranks) for each in context.hosts_of_launch(host.group.launch))
        if dropper and ranks > 1:
            yield from host.pending(StartMpi())
            if (trial := host.view.answer(StartMpi())) and trial.size == 1:
                yield _finding(host, mpirun, dropper, variable, ranks)


def _finding(host: HostContext, launcher: Launcher, dropper: Launcher, variable: str, ranks: int) -> Finding:
    evidence = [
        f"{variable} does not reach the program: {dropper.label} {dropper.drop_reason(variable)}",
        f"in a trial of the job's MPI library on {ranks} ranks, the world had size 1",
    ]
    finding = build_finding(
        "rank-env",
        "error",
        f"under {dropper.label}, every process is rank 0 of 1",
        map(host.evidence, evidence),
        [Fix(f"put {dropper.label} before {launcher.label}, or make it keep the environment")],
        subject=variable,
    )
    return host.report(finding)
