"""A rank's NCCL: its version, its configuration files, and what each name that it may give to `dlopen` leads to."""

from typing import Literal, NamedTuple

from msgspec import Struct, field

from rankdoctor.model.loads import Fault
from rankdoctor.model.questions import Question

Version = tuple[int, ...]
ConfRole = Literal["named", "passwd", "home", "system"]
"""NCCL_CONF_FILE, `.nccl.conf` in the account's home and in $HOME, and /etc/nccl.conf."""


class Nccl(Struct, frozen=True):
    path: str
    """The file that holds it: libnccl, or one that it is linked into."""
    version: Version
    accepts: tuple[str, ...] = ()
    """The plugin symbols that it looks up, such as `ncclNetPlugin_v8`."""
    called: bool = False
    """The native program itself calls for a communicator."""


class ConfLine(Struct, frozen=True):
    """Split at its first `=`, and not trimmed."""

    number: int
    name: str
    value: str


class ConfFile(Struct, frozen=True):
    path: str
    lines: tuple[ConfLine, ...] = ()
    """Those that mention NCCL before the `=`, less comments."""
    problem: str | None = None
    """Why it cannot be read."""


class Opened(Struct, frozen=True):
    """What `dlopen` makes of a name, when NCCL calls it."""

    path: str | None = None
    """None when no file is found."""
    fault: Fault | None = None
    lazily: bool = False
    """Despite the fault, it loads with RTLD_LAZY."""
    said: str = ""
    """The real loader's words, if a trial has met the fault too."""
    symbols: tuple[str, ...] = ()
    """The plugin symbols that `dlsym` finds in it."""
    unknown: str | None = None
    """Why the loader model cannot answer."""
    served: tuple[str, ...] | None = None
    """For a `libibverbs` that says that it lacks a provider for some adapter: those that it has one for."""


class Setup(Struct, frozen=True):
    nccl: Nccl | None = None
    files: dict[ConfRole, ConfFile] = {}
    opened: dict[str, Opened] = {}
    """For every name that some NCCL version would make of any of the settings."""
    mentioned: tuple[str, ...] = ()
    """The names that are set and that NCCL, or a plugin that is found, holds as text."""


class Mapped(NamedTuple):
    """The rank's process by the time that it starts NCCL. It reaches the probe as a list."""

    program: str | None = None
    roots: tuple[str, ...] = ()
    """The files that it has opened, in order."""
    holders: tuple[str, ...] = ()
    """The files that may hold NCCL, likeliest first."""


class ReadNccl(Question[Setup], frozen=True):
    by = "gpu.nccl:setup"
    answer = Setup
    about = "NCCL's configuration files and plugins"

    mapped: Mapped
    assigned: tuple[tuple[str, str], ...]
    """The variables that the job's code sets."""


class Spare(Struct, frozen=True):
    """A plugin that loads, or a library that one lacks."""

    path: str
    symbols: tuple[str, ...] = ()
    on_path: bool = False
    """The loader finds it by its file name alone."""
    build: str = ""
    """A text that identical copies share."""


class FindSpares(Question[tuple[Spare, ...]], frozen=True):
    by = "gpu.nccl:spares"
    answer = tuple[Spare, ...]
    about = "other copies of NCCL's plugins"

    mapped: Mapped
    directories: tuple[str, ...] = field(name="folders")
    """Glob patterns."""
    names: tuple[str, ...]
    """File names to look for, beside `libnccl-*.so`."""
