"""How an MPI was built, as read from the files that a launcher, a daemon or a rank loads."""

from typing import Literal

from msgspec import Struct

from rankdoctor.model.questions import Question


class Build(Struct, frozen=True):
    """How one MPI file was built. A field is empty if it is unknown or does not apply."""

    path: str
    vendor: str = ""
    """The vendor is `PRRTE` for the daemons of Open MPI 5, which have their own version numbers."""
    version: str = ""
    prefix: str = ""
    build_id: str = ""
    zlib: bool | None = None
    hwloc: str = ""
    """Examples are `built-in hwloc201` and `external 2.9.0`."""
    hwloc_path: str = ""
    """This is the real path of an external hwloc."""
    pmix: str = ""


class Daemon(Struct, frozen=True):
    """What happens when a host is told to start a launcher's daemon."""

    word: str
    state: Literal["loads", "absent", "denied", "unloadable"]
    detail: str = ""
    """This is the PATH that was searched, or the loader's error message."""
    build: Build | None = None


class Install(Struct, frozen=True):
    """An MPI on a host whose daemon loads once its prefix is given."""

    prefix: str
    build: Build
    launcher: str | None = None


class DaemonHost(Struct, frozen=True):
    host: str
    daemon: Daemon | None = None
    """This is None if the host did not answer. On the launcher's host it describes the launcher itself."""
    installs: tuple[Install, ...] = ()
    hwlocs: tuple[Build, ...] = ()


class DaemonSurvey(Struct, frozen=True):
    """The launcher's side and the daemons' side of an MPI launch that failed."""

    at: int
    """This is the launcher's index in the group's path."""
    launcher: DaemonHost
    remotes: tuple[DaemonHost, ...]


class RankBuilds(Struct, frozen=True):
    library: Build | None = None
    daemon: Build | None = None
    """This Open MPI daemon or launcher started the rank."""
    hwlocs: tuple[Build, ...] = ()
    """These are the system's copies of hwloc 1, whether or not anything loads them."""


class MpiBuilds(Question[RankBuilds], frozen=True):
    by = "mpi.builds:of_rank"
    answer = RankBuilds
    about = "how the job's MPI was built"

    files: tuple[str, ...]
    """The MPI library comes first, then the support libraries that the rank loads."""


class BarrierResult(Struct, frozen=True):
    """The result of a trial barrier."""

    failed: str = ""
    """This names the MPI function that failed, if any."""
    message: str = ""
    calls: tuple[str, ...] = ()
    """After a failure, this lists the communication functions that a native program imports."""


class TryBarrier(Question[BarrierResult], frozen=True):
    by = "mpi.barrier:attempt"
    of_program = True
    answer = BarrierResult
    about = "a trial barrier between the ranks' MPI libraries"
    collective = True
    confirms = True
