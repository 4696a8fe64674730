"""What the loader does with each thing that a job loads."""

from typing import Literal

from msgspec import Struct, field

Stage = Literal["loaded", "preload", "path", "rpath", "LD_LIBRARY_PATH", "runpath", "cache", "default"]

When = Literal["always", "distributed", "gpu", "optional", "unreached"]
"""When the job depends on a load.

always: on every run.
distributed: only for multi-GPU or multi-rank work, which opens it late.
gpu: only to use a GPU.
optional: the code continues without it, or may never reach it.
unreached: it belongs to an installed framework that no import was seen to reach.
"""


class Place(Struct, frozen=True):
    """A line of a file on a host."""

    path: str
    line: int
    column: int = 1
    text: str = ""


class Searched(Struct, frozen=True):
    """One stage of the search for a name."""

    stage: Stage
    owner: str | None = None
    """The RPATH or RUNPATH belongs to this file."""
    directories: tuple[str, ...] = field(default=(), name="folders")
    skipped: str | None = None
    """This says why the stage did not apply, such as "the file has a RUNPATH"."""
    rejected: tuple[tuple[str, str], ...] = ()
    """The loader skipped these files of the right name. Each comes with the reason."""


class Library(Struct, frozen=True):
    """A file that a load maps."""

    name: str
    """The library was requested by this name."""
    path: str
    via: Stage
    soname: str | None = None
    needed_by: str | None = None


class Fault(Struct, frozen=True):
    """One reason why a load fails."""

    kind: Literal["missing", "unusable", "version", "symbol", "preload", "isa"]
    name: str
    """This is the requested library. For `symbol`, it is the one that should define it, or "" if that is unknown."""
    chain: tuple[str, ...] = ()
    """These paths lead from the root of the load to the file that requests the library."""
    path: str | None = None
    """The loader chose this file for `name`."""
    via: Stage | None = None
    """This stage chose `path` when it was first loaded."""
    detail: str = ""
    """This is the missing version, symbol or ISA level, or the reason why the file is unusable."""
    loaded_for: str | None = None
    """If `path` was already in the process, this file had requested it."""
    lazy: bool = False
    """The symbol is a lazily bound function, so the load succeeds but a call to it ends the process."""
    trail: tuple[Searched, ...] = ()


class Load(Struct, frozen=True):
    """The start of a program, an import, or a `dlopen`. A job's loads are in the order in which it makes them."""

    key: str
    """The key is the same on every host and under any search path. Trials are requested by it."""
    kind: Literal["program", "import", "dlopen"]
    target: str
    """This is the program's path, the module's name, or the name given to `dlopen`."""
    when: When = "always"
    place: Place | None = None
    """This line of the job's code leads to the load."""
    framework: str | None = None
    libraries: tuple[Library, ...] = ()
    """The load adds these files to the process."""
    faults: tuple[Fault, ...] = ()
    alternatives: tuple[str, ...] = ()
    """These names would also do if the target is not found."""
    unknown: str | None = None
    """This says why the model cannot answer for this load, for example that the program does not use glibc."""


class Trial(Struct, frozen=True):
    """The result of really making a load, in a child process."""

    outcome: Literal["passed", "failed", "unknown"]
    action: str
    """This describes what was tried, as in "import torch"."""
    message: str = ""
    """This is the error message, or the reason why there is no answer."""
