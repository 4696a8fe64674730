"""The answer of `rankdoctor libs`: which copy of each library loads, as a tree."""

from typing import Literal

from msgspec import Struct

from rankdoctor.model.loads import Fault, Stage


class ShadowedCopy(Struct, frozen=True):
    """Another file of the same name, and the stage of the search that would reach it."""

    path: str
    via: Stage


class Node(Struct, frozen=True):
    """One request for a library."""

    name: str
    path: str | None
    """The loader uses this file. It is null if none loads."""
    via: Stage | None
    owner: str | None = None
    """This file's RPATH or RUNPATH found the library. For "loaded", it is the file that requested it first."""
    repeated: bool = False
    """The library's dependencies are listed at another node."""
    shadows: tuple[ShadowedCopy, ...] = ()
    needs: tuple["Node", ...] = ()


class LibraryTree(Struct, frozen=True, kw_only=True):
    """A program or library has one tree. An import has one for each file that it opens."""

    schema: int = 1
    version: str
    verdict: Literal["pass", "fail", "incomplete"]
    roots: tuple[Node, ...] = ()
    faults: tuple[Fault, ...] = ()
    optional_faults: tuple[Fault, ...] = ()
    """These are the faults of loads that an import does not need, or makes only later."""
    unknown: str | None = None
    """This says why the model cannot answer."""
