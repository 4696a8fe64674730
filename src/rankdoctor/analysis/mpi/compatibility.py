"""Whether the ranks' MPI library fits their launcher, and whether it is the same for all of them."""

from collections import Counter

from rankdoctor.engine.context import Scene, Sight
from rankdoctor.launch.mpi.base import MpiHop
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.questions import MpiLibrary


def speaks(library: MpiLibrary) -> str:
    """The variable that tells of a connection which the library can use."""
    return "PMIX_RANK" if library.family == "openmpi" else "PMI_RANK"


def fits(sight: Sight) -> bool:
    hop, library = sight.group.numbering, sight.view.facts.mpi
    if library is None or not isinstance(hop, MpiHop | Srun):
        return False
    if isinstance(hop, MpiHop):
        return hop.family == library.family
    return speaks(library) in sight.view.env_of(sight.view.ranks[0])


def starts(sight: Sight) -> bool:
    """The job starts MPI on every run, and does not merely link it."""
    facts = sight.view.facts
    start = facts.python.mpi_start if facts.python else (None, facts.starts_mpi)
    return start is not None and start[1]


def triable(sight: Sight) -> bool:
    """A branch of an MPMD launch cannot start MPI without the others, and a library that does not load not at all."""
    hop = sight.group.numbering
    blocked = any(load.faults for load in sight.view.facts.loads if load.when == "always")
    return hop is not None and len(hop.children) == 1 and not sight.group.modelled and not blocked


def release(sight: Sight) -> str:
    library = sight.view.facts.mpi
    return f"{library.vendor} {library.version}".strip() if library else ""


def mixed(scene: Scene) -> dict[int, Sight]:
    """For each launch whose ranks load several releases: ranks that load the one which the others ought to."""
    standards = {}
    for number in {group.launch for group in scene.job.groups if group.numbering and not group.modelled}:
        users = [sight for sight in scene.launch(number) if sight.view.facts.mpi]
        counts = Counter(map(release, users))
        if len(counts) > 1:
            standards[number] = max(users, key=lambda sight: (fits(sight), counts[release(sight)], _native(sight)))
    return standards


def _native(sight: Sight) -> bool:
    """The library has its launcher's version."""
    hop, library = sight.group.numbering, sight.view.facts.mpi
    launcher = hop.station.executable.mpi_launcher if isinstance(hop, MpiHop) else None
    return bool(launcher and library and launcher.version == library.version)
