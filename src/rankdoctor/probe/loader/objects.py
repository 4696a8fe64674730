"""The files in a modelled process, and the requests that tie them together."""

import os
from typing import List, NamedTuple, Optional

from .. import Json
from .elf import Elf


class Edge(NamedTuple):
    """One request, and the object that answered it. `via` is "loaded" when nothing new was mapped."""

    name: str
    target: Optional["Loaded"]
    via: Optional[str]
    owner: Optional[str] = None  # the file whose RPATH or RUNPATH found it


class Loaded:
    """A mapped file."""

    def __init__(self, elf: Elf, name: str, path: str, via: str, asker: Optional["Loaded"] = None) -> None:
        self.elf, self.name, self.path, self.via, self.asker = elf, name, path, via, asker
        self.origin = os.path.dirname(path)
        self.parent = asker  # whose RPATH it inherits: nobody's, once opened by `dlopen`
        self.edges: List[Edge] = []
        self.is_broken = False  # a library or version that it needs is lacking

    def dependencies(self) -> List["Loaded"]:
        return [edge.target for edge in self.edges if edge.target]

    def chain(self) -> List[str]:
        """Paths from the root of the load that mapped this file down to it."""
        paths = []
        link: Optional[Loaded] = self
        while link:
            paths.append(link.path)
            link = link.parent
        return [path for path in reversed(paths) if path]

    def as_json(self) -> Json:
        asker = self.asker.path or None if self.asker else None
        soname = self.elf.soname
        return {"name": self.name, "path": self.path, "via": self.via, "soname": soname, "needed_by": asker}


class Outcome:
    """What one load did. `root` leads to its tree, even when the load was undone."""

    def __init__(self, unknown: Optional[str] = None) -> None:
        self.libraries: List[Json] = []
        self.faults: List[Json] = []
        self.path: Optional[str] = None
        self.unknown = unknown
        self.root: Optional[Edge] = None

    @property
    def ok(self) -> bool:
        return all(fault["kind"] == "preload" or fault["lazy"] for fault in self.faults)
