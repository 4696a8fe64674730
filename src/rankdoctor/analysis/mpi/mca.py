"""The MCA parameters of ranks that start Open MPI, and fixes that change them."""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import assigned, changed, prefixed
from rankdoctor.analysis.mpi.compatibility import fits, mixed, starts
from rankdoctor.engine.context import Scene, Sight
from rankdoctor.launch.mpi.openmpi import OpenMpi
from rankdoctor.model.report import Fix

_OPTIONS = ("--mca", "-mca", "--gmca", "-gmca")


def users(scene: Scene) -> Iterator[Sight]:
    """The ranks that start one Open MPI, under a launcher that suits it and that really ran."""
    for sight in scene.sights:
        library, group = sight.view.facts.mpi, sight.group
        ran = not group.modelled and not scene.sightings[group].breakdown and group.launch not in scene.shared(mixed)
        if library and library.family == "openmpi" and ran and starts(sight) and fits(sight):
            yield sight


def parameter(sight: Sight, name: str) -> str:
    """`mpirun` hands its `--mca` options on as variables. Files are known only as it reads them on its own host."""
    filed = next((hop.setting(name) for hop, _ in sight.group.each(OpenMpi)), None)
    return sight.view.env.get(f"OMPI_MCA_{name}", filed or "")


def with_parameter(sight: Sight, title: str, name: str, value: str) -> list[Fix]:
    """Fixes that give the ranks another value, plainest first."""
    variable = f"OMPI_MCA_{name}"
    last_resort = prefixed(sight, title, ["env", f"{variable}={value}"])
    for hop, _ in sight.group.each(OpenMpi):
        words = hop.words
        own = range(1, len(words) - len(hop.children[-1].words) - 1)
        if at := next((at for at in own if words[at - 1] in _OPTIONS and words[at] == name), None):
            return changed(sight, title, hop, [*words[: at + 1], value, *words[at + 2 :]]) + last_resort
        return changed(sight, title, hop, [words[0], "--mca", name, value, *words[1:]]) + last_resort
    return assigned(sight, title, {variable: value}) + last_resort
