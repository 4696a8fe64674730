"""Whether the ranks' MPI library fits their launcher, and whether it is the same for all of them."""

from collections import Counter

from rankdoctor.engine.context import HostContext, JobContext
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.questions import MpiLibrary


def speaks(library: MpiLibrary) -> str:
    """The variable that tells of a connection which the library can use."""
    return "PMIX_RANK" if library.family == "openmpi" else "PMI_RANK"


def fits(host: HostContext) -> bool:
    launcher, library = host.group.numbering, host.view.facts.mpi
    if library is None or not isinstance(launcher, MpiLauncher | Srun):
        return False
    if isinstance(launcher, MpiLauncher):
        return launcher.family == library.family
    return speaks(library) in host.view.env_of(host.view.ranks[0])


def starts(host: HostContext) -> bool:
    """The job starts MPI on every run, and does not merely link it."""
    facts = host.view.facts
    start = facts.python.mpi_start if facts.python else (None, facts.starts_mpi)
    return start is not None and start[1]


def triable(host: HostContext) -> bool:
    """A branch of an MPMD launch cannot start MPI without the others, and a library that does not load not at all."""
    launcher = host.group.numbering
    blocked = any(load.faults for load in host.view.facts.loads if load.when == "always")
    return launcher is not None and len(launcher.children) == 1 and not host.group.modelled and not blocked


def release(host: HostContext) -> str:
    library = host.view.facts.mpi
    return f"{library.vendor} {library.version}".strip() if library else ""


def mixed(context: JobContext) -> dict[int, HostContext]:
    """For each launch whose ranks load several releases: ranks that load the one which the others ought to."""
    standards = {}
    for number in {group.launch for group in context.job.groups if group.numbering and not group.modelled}:
        users = [host for host in context.hosts_of_launch(number) if host.view.facts.mpi]
        counts = Counter(map(release, users))
        if len(counts) > 1:
            standards[number] = max(users, key=lambda host: (fits(host), counts[release(host)], _native(host)))
    return standards


def _native(host: HostContext) -> bool:
    """The library has its launcher's version."""
    launcher, library = host.group.numbering, host.view.facts.mpi
    build = launcher.launcher_env.executable.mpi_launcher if isinstance(launcher, MpiLauncher) else None
    return bool(build and library and build.version == library.version)
