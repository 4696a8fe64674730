"""How an MPI was built, as read from the files that a launcher, a daemon or a rank loads."""

from typing import Literal

from msgspec import Struct

from rankdoctor.model.questions import Question


class Build(Struct, frozen=True):
    """What is not known, or does not apply, is empty."""

    path: str
    vendor: str = ""
    """`PRRTE` for the daemons of Open MPI 5, which have versions of their own."""
    version: str = ""
    prefix: str = ""
    build_id: str = ""
    zlib: bool | None = None
    hwloc: str = ""
    """`built-in hwloc201`, or `external 2.9.0`."""
    hwloc_path: str = ""
    """The real path of an external one."""
    pmix: str = ""


class Daemon(Struct, frozen=True):
    """What a host does when it is told to start a launcher's daemon."""

    word: str
    state: Literal["loads", "absent", "denied", "unloadable"]
    detail: str = ""
    """The PATH that was searched, or the loader's words."""
    build: Build | None = None


class Install(Struct, frozen=True):
    """An MPI on a host whose daemon loads once its prefix is given."""

    prefix: str
    build: Build
    launcher: str | None = None


class DaemonHost(Struct, frozen=True):
    host: str
    daemon: Daemon | None = None
    """None if the host did not answer. On the launcher's host it is the launcher itself."""
    installs: tuple[Install, ...] = ()
    hwlocs: tuple[Build, ...] = ()


class Survey(Struct, frozen=True):
    """The two ends of an MPI launch that failed."""

    at: int
    """The launcher's place in the group's path."""
    launcher: DaemonHost
    remotes: tuple[DaemonHost, ...]


class RankBuilds(Struct, frozen=True):
    library: Build | None = None
    daemon: Build | None = None
    """The Open MPI daemon or launcher that has started the rank."""
    hwlocs: tuple[Build, ...] = ()
    """The system's copies of hwloc 1, whether or not anything loads them."""


class MpiBuilds(Question[RankBuilds], frozen=True):
    by = "mpi.builds:of_rank"
    answer = RankBuilds
    about = "how the job's MPI was built"

    files: tuple[str, ...]
    """The MPI library, then those of its support libraries that the rank loads."""


class Meeting(Struct, frozen=True):
    failed: str = ""
    """The MPI function that was seen to fail, if any."""
    message: str = ""
    calls: tuple[str, ...] = ()
    """After a failure: the functions of communication that a native program imports."""


class Meet(Question[Meeting], frozen=True):
    by = "mpi.barrier:meet"
    of_program = True
    answer = Meeting
    about = "a trial barrier between the ranks' MPI libraries"
    collective = True
    confirms = True
