"""A command between the launcher and an MPI program removes the variables by which a rank finds the others.

You will have seen no error: every process is rank 0 of 1, does the whole work alone, and exits with 0.

`sudo`, `env -i` and containers with a clean environment drop the `PMIX_*` and `PMI_*` variables that the launcher
has set. Put such a command in front of the launcher, or have it keep them.

    mpirun -n 4 sudo ./train                        # before
    sudo mpirun --allow-run-as-root -n 4 ./train    # after

It is reported only if a trial start of the job's MPI library, with none of the job's code, gives a world of one.
"""

from collections.abc import Iterator

from rankdoctor.analysis.mpi.compatibility import fits, speaks, starts, triable
from rankdoctor.engine.context import Outcome, Scene, Sight, Stage
from rankdoctor.launch.launcher import Hop
from rankdoctor.launch.mpi.base import MpiHop
from rankdoctor.model.questions import StartMpi
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.CONNECT
EXPLAINS = ("failed-all-reduce",)


def judge(scene: Scene) -> Iterator[Outcome]:
    for sight in scene.sights:
        launcher, library = sight.group.numbering, sight.view.facts.mpi
        if not (library and isinstance(launcher, MpiHop) and starts(sight) and fits(sight) and triable(sight)):
            continue
        variable, hops = speaks(library), sight.group.hops
        if variable in sight.view.env_of(sight.view.ranks[0]):
            continue
        dropper = next((hop for hop in hops[hops.index(launcher) + 1 :] if hop.drops(variable)), None)
        ranks = sum(len(each.view.ranks) for each in scene.launch(sight.group.launch))
        if dropper and ranks > 1:
            yield from sight.pending(StartMpi())
            if (world := sight.view.answer(StartMpi())) and world.size == 1:
                yield _finding(sight, launcher, dropper, variable, ranks)


def _finding(sight: Sight, launcher: Hop, dropper: Hop, variable: str, ranks: int) -> Finding:
    evidence = [
        f"{variable} does not reach the program: {dropper.label} {dropper.drops(variable)}",
        f"in a trial of the job's MPI library on {ranks} ranks, the world had size 1",
    ]
    finding = Finding(
        category="rank-env",
        severity="error",
        confidence="confirmed",
        subject=variable,
        title=f"behind {dropper.label} every process is rank 0 of 1",
        evidence=tuple(map(sight.evidence, evidence)),
        fixes=(Fix(f"put {dropper.label} in front of {launcher.label}, or have it keep the environment"),),
    )
    return sight.found(finding)
