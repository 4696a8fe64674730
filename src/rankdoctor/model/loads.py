"""What the loader does with each thing that a job loads."""

from typing import Literal

from msgspec import Struct, field

Stage = Literal["loaded", "preload", "path", "rpath", "LD_LIBRARY_PATH", "runpath", "cache", "default"]

When = Literal["always", "distributed", "gpu", "optional", "unreached"]
"""When the job depends on a load.

always: on every run. distributed: opened late, by multi-GPU or multi-rank work. gpu: only to use a GPU.
optional: the code carries on without it, or may never get there. unreached: an installed framework that
no import was seen to reach.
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
    """The file whose RPATH or RUNPATH this is."""
    directories: tuple[str, ...] = field(default=(), name="folders")
    skipped: str | None = None
    """Why the stage did not apply, such as "the file has a RUNPATH"."""
    rejected: tuple[tuple[str, str], ...] = ()
    """Files of the right name that the loader passed over, each with the reason."""


class Library(Struct, frozen=True):
    """A file that a load maps."""

    name: str
    """As it was asked for."""
    path: str
    via: Stage
    soname: str | None = None
    needed_by: str | None = None


class Fault(Struct, frozen=True):
    """One reason for which a load fails."""

    kind: Literal["missing", "unusable", "version", "symbol", "preload", "isa"]
    name: str
    """The library as it was asked for. For `symbol`: the one that should define it, or "" if none is known."""
    chain: tuple[str, ...] = ()
    """Paths, from the root of the load down to the file that asks."""
    path: str | None = None
    """The file chosen for `name`."""
    via: Stage | None = None
    """The stage that chose `path` when it was first loaded."""
    detail: str = ""
    """The version, symbol or ISA level that is lacking, or why the file is unusable."""
    loaded_for: str | None = None
    """When `path` was in the process before this request: the file that had asked for it."""
    lazy: bool = False
    """The symbol is a lazily bound function: the load passes, and a call to it ends the process."""
    trail: tuple[Searched, ...] = ()


class Load(Struct, frozen=True):
    """The start of a program, an import, or a `dlopen`. A job's loads are in the order in which it makes them."""

    key: str
    """Names this load alike on every host and under a changed search path; trials are asked for by it."""
    kind: Literal["program", "import", "dlopen"]
    target: str
    """The program's path, the module's name, or the name given to `dlopen`."""
    when: When = "always"
    place: Place | None = None
    """The line of the job's code that leads to it."""
    framework: str | None = None
    libraries: tuple[Library, ...] = ()
    """The files that it adds to the process."""
    faults: tuple[Fault, ...] = ()
    alternatives: tuple[str, ...] = ()
    """Other names that would serve in place of a target that is not found."""
    unknown: str | None = None
    """Why the model cannot answer for this load, such as a program that is not linked against glibc."""


class Trial(Struct, frozen=True):
    """A load, really made in a child process."""

    outcome: Literal["passed", "failed", "unknown"]
    action: str
    """What was tried, for people: "import torch"."""
    message: str = ""
    """The error's own words, or why there is no answer."""
