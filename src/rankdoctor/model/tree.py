"""The answer of `rankdoctor libs`: which copy of each library loads, as a tree."""

from typing import Literal

from msgspec import Struct

from rankdoctor.model.loads import Fault, Stage


class Copy(Struct, frozen=True):
    """Another file of the same name, and the stage of the search that would reach it."""

    path: str
    via: Stage


class Node(Struct, frozen=True):
    """One request for a library."""

    name: str
    path: str | None
    """The file that answers; null if there is none that loads."""
    via: Stage | None
    owner: str | None = None
    """The file whose RPATH or RUNPATH found it; for "loaded", the file that had asked first."""
    repeated: bool = False
    """Its own needs are listed at another node."""
    shadows: tuple[Copy, ...] = ()
    needs: tuple["Node", ...] = ()


class LibraryTree(Struct, frozen=True, kw_only=True):
    """One tree for a program or library; one for each file opened, for an import."""

    schema: int = 1
    version: str
    verdict: Literal["pass", "fail", "incomplete"]
    roots: tuple[Node, ...] = ()
    faults: tuple[Fault, ...] = ()
    optional_faults: tuple[Fault, ...] = ()
    """Those of loads that an import can do without, or makes only later."""
    unknown: str | None = None
    """Why the model cannot answer."""
