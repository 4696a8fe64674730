"""Judges whether the ranks' MPI library matches their launcher, and whether all ranks load the same one."""

from collections import Counter

from rankdoctor.engine.context import HostContext, JobContext
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.questions import MpiLibrary


def connection_variable(library: MpiLibrary) -> str:
    """Return the variable whose presence shows that the launcher offers the library's protocol (PMIx or PMI)."""
    return "PMIX_RANK" if library.family == "openmpi" else "PMI_RANK"


def matches_launcher(host: HostContext) -> bool:
    """Return whether the ranks' MPI library can connect to their launcher."""
    launcher, library = host.group.numbering, host.view.facts.mpi
    if library is None or not isinstance(launcher, MpiLauncher | Srun):
        return False
    if isinstance(launcher, MpiLauncher):
        return launcher.family == library.family
    return connection_variable(library) in host.view.env_of(host.view.ranks[0])


def initialises_mpi(host: HostContext) -> bool:
    """Return whether the job initialises MPI on every run, rather than merely linking it."""
    facts = host.view.facts
    start = facts.python.mpi_start if facts.python else (None, facts.starts_mpi)
    return start is not None and start[1]


def can_try_mpi_init(host: HostContext) -> bool:
    """Return whether MPI_Init can be tried.

    One program of an MPMD launch cannot initialise MPI without the others, and the libraries have to load.
    """
    launcher = host.group.numbering
    blocked = any(load.faults for load in host.view.facts.loads if load.when == "always")
    return launcher is not None and len(launcher.children) == 1 and not host.group.modelled and not blocked


def mpi_release(host: HostContext) -> str:
    """Return the vendor and version of the ranks' MPI library, or "" if they have none."""
    library = host.view.facts.mpi
    return f"{library.vendor} {library.version}".strip() if library else ""


def mixed_mpi_launches(context: JobContext) -> dict[int, HostContext]:
    """Map each launch whose ranks load several MPI releases to a host with the release that all of them should load."""
    references = {}
    for number in {group.launch for group in context.job.groups if group.numbering and not group.modelled}:
        mpi_hosts = [host for host in context.hosts_of_launch(number) if host.view.facts.mpi]
        counts = Counter(map(mpi_release, mpi_hosts))
        if len(counts) > 1:
            references[number] = max(
                mpi_hosts,
                key=lambda host: (matches_launcher(host), counts[mpi_release(host)], _has_launchers_version(host)),
            )
    return references


def _has_launchers_version(host: HostContext) -> bool:
    """Return whether the ranks' library has the same version as their launcher."""
    launcher, library = host.group.numbering, host.view.facts.mpi
    build = launcher.launcher_env.executable.mpi_launcher if isinstance(launcher, MpiLauncher) else None
    return bool(build and library and build.version == library.version)
