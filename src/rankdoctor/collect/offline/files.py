"""The files that a rank will see: its image, overlaid by its mounts and by the files beside the job file."""

import fnmatch
import os
import re
import stat
from collections.abc import Iterable, Mapping
from functools import cache
from typing import IO

import msgspec

from rankdoctor.data.runtime_provided import runtime_provided
from rankdoctor.images.directory import DirectoryFiles
from rankdoctor.images.errors import NotKept
from rankdoctor.images.tree import OF_THE_KERNEL, ImageFiles, Node, new_directory
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.loads import Searched
from rankdoctor.probe import Env, Json
from rankdoctor.probe.loader import cache as loader_cache
from rankdoctor.probe.loader.objects import Outcome

_NO_REAL_PATH = re.compile(r"\$[{(]?\w|libnccl-(net|tuner)-/")
"""Relative paths that no working directory has: an unexpanded variable, and a plugin's path inside NCCL's prefix."""


class RankFiles(ImageFiles):
    """A rank's file system. If there is no image, everything outside `beside` is unknown."""

    def __init__(
        self, image: ImageFiles | None, env: Env, cwd: str, beside: Mapping[str, str], mounts: Iterable[str]
    ) -> None:
        super().__init__()
        self._env, self._cwd = env, cwd
        self.unread: set[str] = set()
        """The files that were asked for and whose content the image's reader had not kept."""
        self.lone_scripts: list[str] = []
        self._owners: dict[Node, ImageFiles] = {}
        self._hidden = [] if image else ["/"]
        if image:
            self.parsed = image.parsed
            self.root = self._adopt(image.root, image)
        self.root = self._copy(self.root)
        for mount in (*OF_THE_KERNEL, *mounts):
            self._hidden.append(path := self.realpath(os.path.join(cwd, mount)))
            # A mount may be one file, which must not turn into a directory.
            self._put(path, None)
        for path, real in sorted(beside.items()):
            self._overlay(self.realpath(os.path.join(cwd, path)), os.path.realpath(real))
        if not self.exists(cwd):  # a container's runtime makes it
            self._put(self.realpath(cwd), new_directory())

    def child(self, directory: Node, name: str) -> Node | None:
        owner = self._owners.get(directory)
        node = owner.child(directory, name) if owner else super().child(directory, name)
        return self._adopt(node, owner) if node and owner else node

    def children(self, directory: Node) -> dict[str, Node]:
        if owner := self._owners.get(directory):
            return {name: self._adopt(node, owner) for name, node in owner.children(directory).items()}
        return super().children(directory)

    def content(self, node: Node, path: str) -> IO[bytes]:
        try:
            return self._owners[node].content(node, path)
        except NotKept:
            self.unread.add(path)
            raise

    def allows(self, path: str, access: int) -> bool:
        """Tell whether the access is allowed. For a file beside the job file it is, as its final mode is unknown."""
        return super().allows(path, access) or (self.exists(path) and self._is_beside(self.resolve(path)[0]))

    def is_unknown(self, path: str) -> bool:
        return is_of_driver(path) or (self.is_open(path) and not self.isfile(path))

    def is_open(self, path: str) -> bool:
        """Tell whether a path, or anything below it, may be different when the job runs."""
        return UNKNOWN in path or _is_within(self.realpath(path), self._hidden)

    def review(self, outcome: Outcome) -> None:
        """Drop a load's faults that may not occur when the job runs, and note what could not be seen."""
        faults, outcome.faults = outcome.faults, []
        for fault in (each for each in faults if not is_of_driver(each["name"])):
            if (place := self._unseen_place(fault)) is None:
                outcome.faults.append(fault)
            else:
                outcome.unknown = f"what `{place.replace(UNKNOWN, '...')}` holds is not known before the job runs"

    def _unseen_place(self, fault: Json) -> str | None:
        """Return a path that cannot be seen and may hold a file that prevents the fault, or None."""
        name: str = fault["name"]
        if is_in_driver_directory(name):
            return name
        places = [name] if "/" in name or UNKNOWN in name else []
        for tried in msgspec.convert(fault["trail"], list[Searched]):
            places += [*tried.directories, *(path for path, _ in tried.rejected)]
            places += [f"{directory}/{name}" for directory in tried.directories]
            if tried.stage == "cache":
                places.append(loader_cache.PATH)
        if fault["kind"] != "preload" and "/" not in name:  # a preloaded file answers to its soname
            places += [
                each for each in re.split("[ :]", self._env.get("LD_PRELOAD", "")) if "/" in each or UNKNOWN in each
            ]
        if fault["kind"] == "symbol":  # any library of the process may be another
            places += filter(None, re.split("[:;]", self._env.get("LD_LIBRARY_PATH", "")))
        for place in (each for each in places if not _NO_REAL_PATH.match(each)):
            path = os.path.join(self._cwd, place)
            if (self.is_open(path) and not self.isfile(path)) or self.realpath(path) in self.unread:
                return place
        return None

    def _adopt(self, node: Node, owner: ImageFiles) -> Node:
        self._owners[node] = owner
        return node

    def _is_beside(self, node: Node) -> bool:
        return isinstance(self._owners.get(node), _LocalFiles)

    def _copy(self, directory: Node) -> Node:
        """Return a copy of a directory that this tree may change."""
        return Node(directory.mode, children=self.children(directory)) if directory in self._owners else directory

    def _put(self, path: str, node: Node | None) -> None:
        *directories, name = path.split("/")[1:]
        children = self.children(self.root)
        for part in directories:
            old = children.get(part)
            children[part] = self._copy(old) if old and stat.S_ISDIR(old.mode) else new_directory()
            children = self.children(children[part])
        if not name:
            self.root = self._copy(node or new_directory())
        elif node:
            children[name] = node
        else:
            children.pop(name, None)

    def _overlay(self, path: str, real: str) -> None:
        try:
            owner = _LocalFiles(real)
        except OSError:
            self._hidden.append(path)
            return
        node = self._adopt(owner.root, owner)
        if path.endswith(".py") and not self.exists(path):
            # Whatever brings this script may bring the modules that it imports.
            self.lone_scripts.append(path)
        self._put(path, self._merged(self.resolve(path, lenient=True)[0], node))

    def _merged(self, lower: Node, upper: Node) -> Node:
        if not (stat.S_ISDIR(lower.mode) and stat.S_ISDIR(upper.mode) and self.children(lower)):
            return upper
        children = dict(self.children(lower))
        for name, node in self.children(upper).items():
            old = children.get(name)
            if not (old and stat.S_ISLNK(old.mode) and stat.S_ISDIR(node.mode)):  # such as /lib
                children[name] = self._merged(old, node) if old else node
        return Node(upper.mode, children=children)


class _LocalFiles(DirectoryFiles):
    """A file or directory beside the job file."""


def is_of_driver(path: str) -> bool:
    return bool(_driver_names().match(os.path.basename(path)))


def is_in_driver_directory(path: str) -> bool:
    """Tell whether a path is in a directory that the container runtime fills with the GPU driver.

    Every CUDA image has these on its search paths, so a search that passes through one is still judged.
    """
    return _is_within(os.path.normpath(path), runtime_provided().driver.directories)


def _is_within(path: str, directories: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(directory.rstrip("/") + "/") for directory in directories)


@cache
def _driver_names() -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, runtime_provided().driver.names)))
