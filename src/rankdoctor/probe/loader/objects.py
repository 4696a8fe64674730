"""The files in a modelled process, and the requests that connect them."""

import os
from typing import List, NamedTuple, Optional

from .. import Json
from .elf import Elf


class Edge(NamedTuple):
    """One request for a library, and the object that satisfied it. `via` is "loaded" if nothing new was mapped."""

    name: str
    target: Optional["Loaded"]
    via: Optional[str]
    owner: Optional[str] = None  # the file whose RPATH or RUNPATH found it


class Loaded:
    """A mapped file."""

    def __init__(self, elf: Elf, name: str, path: str, via: str, requester: Optional["Loaded"] = None) -> None:
        self.elf, self.name, self.path, self.via, self.requester = elf, name, path, via, requester
        self.origin = os.path.dirname(path)
        self.parent = requester  # the file whose RPATH it inherits; None once it is opened by `dlopen`
        self.edges: List[Edge] = []
        self.is_broken = False  # a library or version that it needs is missing

    def dependencies(self) -> List["Loaded"]:
        return [edge.target for edge in self.edges if edge.target]

    def chain(self) -> List[str]:
        """Return the paths from the root of the load that mapped this file, down to the file itself."""
        paths = []
        link: Optional[Loaded] = self
        while link:
            paths.append(link.path)
            link = link.parent
        return [path for path in reversed(paths) if path]

    def as_json(self) -> Json:
        requester = self.requester.path or None if self.requester else None
        soname = self.elf.soname
        return {"name": self.name, "path": self.path, "via": self.via, "soname": soname, "needed_by": requester}


class Outcome:
    """The result of one load. `root` leads to its tree, even if the load was undone."""

    def __init__(self, unknown: Optional[str] = None) -> None:
        self.libraries: List[Json] = []
        self.faults: List[Json] = []
        self.path: Optional[str] = None
        self.unknown = unknown
        self.root: Optional[Edge] = None

    @property
    def ok(self) -> bool:
        return all(fault["kind"] == "preload" or fault["lazy"] for fault in self.faults)
