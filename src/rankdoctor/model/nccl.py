"""A rank's NCCL: its version, its configuration files, and what each name that it may pass to `dlopen` loads."""

from typing import Literal, NamedTuple

from msgspec import Struct, field

from rankdoctor.model.loads import Fault
from rankdoctor.model.questions import Question

Version = tuple[int, ...]
ConfRole = Literal["named", "passwd", "home", "system"]
"""The roles are NCCL_CONF_FILE, `.nccl.conf` in the passwd entry's home and in $HOME, and /etc/nccl.conf."""


class Nccl(Struct, frozen=True):
    path: str
    """This is libnccl, or the file that NCCL is statically linked into."""
    version: Version
    accepts: tuple[str, ...] = ()
    """NCCL looks up these plugin symbols, such as `ncclNetPlugin_v8`."""
    called: bool = False
    """The native program itself creates a communicator."""
    rccl: bool = False
    """This is AMD's RCCL. It has NCCL's versions and variables, and its own names for files."""


class ConfLine(Struct, frozen=True):
    """A line of a configuration file, split at its first `=` and not trimmed."""

    number: int
    name: str
    value: str


class ConfFile(Struct, frozen=True):
    path: str
    lines: tuple[ConfLine, ...] = ()
    """These are the lines that mention NCCL before the `=`, without comments."""
    problem: str | None = None
    """This says why the file cannot be read."""


class Opened(Struct, frozen=True):
    """The result of NCCL's call to `dlopen` with one name."""

    path: str | None = None
    """The path is None if no file is found."""
    fault: Fault | None = None
    lazily: bool = False
    """Despite the fault, it loads with RTLD_LAZY."""
    said: str = ""
    """This is the real loader's message, if a trial has confirmed the fault."""
    symbols: tuple[str, ...] = ()
    """`dlsym` finds these plugin symbols in the file."""
    unknown: str | None = None
    """This says why the loader model cannot answer."""
    served: tuple[str, ...] | None = None
    """If `libibverbs` reports that some adapter has no provider, these are the adapters that do have one."""


class NcclSetup(Struct, frozen=True):
    nccl: Nccl | None = None
    files: dict[ConfRole, ConfFile] = {}
    opened: dict[str, Opened] = {}
    """This has an entry for every name that any NCCL version would derive from any of the settings."""
    mentioned: tuple[str, ...] = ()
    """These variables are set, and their names occur in NCCL or in a plugin that was found."""


class ProcessFiles(NamedTuple):
    """The state of the rank's process when it starts NCCL. The probe receives it as a list."""

    program: str | None = None
    roots: tuple[str, ...] = ()
    """The process has opened these files, in this order."""
    holders: tuple[str, ...] = ()
    """These files may contain NCCL, most likely first."""


class ReadNccl(Question[NcclSetup], frozen=True):
    by = "gpu.nccl:setup"
    answer = NcclSetup
    about = "NCCL's configuration files and plugins"

    mapped: ProcessFiles
    assigned: tuple[tuple[str, str], ...]
    """The job's code sets these variables."""


class PluginCopy(Struct, frozen=True):
    """Another copy of a plugin that loads, or of a library that a plugin lacks."""

    path: str
    symbols: tuple[str, ...] = ()
    on_path: bool = False
    """The loader finds it by its file name alone."""
    build: str = ""
    """Identical copies have the same value here."""


class FindPluginCopies(Question[tuple[PluginCopy, ...]], frozen=True):
    by = "gpu.nccl:spares"
    answer = tuple[PluginCopy, ...]
    about = "other copies of NCCL's plugins"

    mapped: ProcessFiles
    directories: tuple[str, ...] = field(name="folders")
    """These are glob patterns."""
    names: tuple[str, ...]
    """These file names are searched for, in addition to `libnccl-*.so`."""
