"""Holds an image's files as a tree in memory. A link can only lead into the same tree."""

import errno
import fnmatch
import glob
import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any

from msgspec import Struct

from rankdoctor.images.errors import NotKept
from rankdoctor.probe.files import FileSystem, Status

OF_THE_KERNEL = ("/dev", "/proc", "/sys")
"""The kernel's file systems hide what an image has in these directories when a container starts."""
_MAX_LINKS = 40  # the kernel's MAXSYMLINKS


class Node(Struct, eq=False, gc=False):
    """A file, directory or link. Hard links share one."""

    mode: int
    size: int = 0
    link: str = ""
    source: Any = None
    """This locates the content, in a form that depends on the `ImageFiles` subclass."""
    children: "dict[str, Node] | None" = None


def new_directory() -> Node:
    return Node(stat.S_IFDIR | 0o755, children={})


def os_error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


class ImageFiles(FileSystem):
    """Every path has its true status. Opening a file whose content is not known raises `NotKept`."""

    live = False

    def __init__(self, root: Node | None = None) -> None:
        super().__init__()
        self.root = root or new_directory()

    def children(self, directory: Node) -> dict[str, Node]:
        assert directory.children is not None
        return directory.children

    def content(self, node: Node, path: str) -> IO[bytes]:
        """Open a regular file. `path` contains no links."""
        raise NotKept(path)

    def child(self, directory: Node, name: str) -> Node | None:
        return self.children(directory).get(name)

    def resolve(self, path: str, follow: bool = True, lenient: bool = False) -> tuple[Node, str]:
        """Return the node at `path` and its real path. If `lenient`, a missing component counts as a directory."""
        nodes, names, links = [self.root], list[str](), 0
        rest = path.split("/")[::-1]
        while rest:
            name = rest.pop()
            is_directory = stat.S_ISDIR(nodes[-1].mode)
            if not is_directory and not lenient:
                raise os_error(errno.ENOTDIR, path)
            if name == ".." and names:
                del nodes[-1], names[-1]
            if name in ("", ".", ".."):
                continue
            node = self.child(nodes[-1], name) if is_directory else None
            if node is None and not lenient:
                raise os_error(errno.ENOENT, path)
            if node and stat.S_ISLNK(node.mode) and (rest or follow):
                links += 1
                if links <= _MAX_LINKS:
                    if node.link.startswith("/"):
                        del nodes[1:], names[:]
                    rest += node.link.split("/")[::-1]
                    continue
                if not lenient:
                    raise os_error(errno.ELOOP, path)
            nodes.append(node or new_directory())
            names.append(name)
        return nodes[-1], "/" + "/".join(names)

    def stat(self, path: str) -> Status:
        if not path:
            raise os_error(errno.ENOENT, path)
        node = self.resolve(path)[0]
        return Status(node.mode, node.size, (0, id(node)), 0)

    def open(self, path: str) -> IO[bytes]:
        node, real = self.resolve(path)
        if stat.S_ISDIR(node.mode):
            raise os_error(errno.EISDIR, path)
        if not stat.S_ISREG(node.mode):
            raise NotKept(path)
        return self.content(node, real)

    def realpath(self, path: str) -> str:
        return self.resolve(path, lenient=True)[1]

    def is_link(self, path: str) -> bool:
        try:
            return stat.S_ISLNK(self.resolve(path, follow=False)[0].mode)
        except OSError:
            return False

    def is_secure(self, path: str) -> bool:
        """Return False, since a container runs as root or with no new privileges."""
        return False

    def home(self, user: str = "") -> str:
        return "/root"

    def allows(self, path: str, access: int) -> bool:
        """Return whether root has this access, since the container's user is not known."""
        return self.exists(path) and (not access & os.X_OK or bool(self.stat(path).mode & 0o111))

    def listdir(self, path: str) -> list[str]:
        node = self.resolve(path)[0]
        if not stat.S_ISDIR(node.mode):
            raise os_error(errno.ENOTDIR, path)
        return sorted(self.children(node))

    def glob(self, pattern: str) -> list[str]:
        paths = [""]
        for part in pattern.lstrip("/").split("/"):
            if not glob.has_magic(part):
                paths = [f"{path}/{part}" for path in paths]
                continue
            paths = [
                f"{path}/{name}"
                for path in paths
                if self.isdir(path + "/")
                for name in self.listdir(path + "/")
                if fnmatch.fnmatchcase(name, part) and (name[0] != "." or part[0] == ".")
            ]
        return [path for path in paths if self.exists(path) or self.is_link(path)]

    def paths(self) -> Iterator[str]:
        """Yield every file, directory and link once. Links to directories are not followed."""
        waiting = [("", self.root)]
        while waiting:
            path, directory = waiting.pop()
            for name, node in self.children(directory).items():
                yield f"{path}/{name}"
                if stat.S_ISDIR(node.mode):
                    waiting.append((f"{path}/{name}", node))

    def named(self, basename: str) -> list[str]:
        """Return all the paths that have this base name."""
        return sorted(self._by_name.get(basename, ()))

    def names(self, pattern: str) -> list[str]:
        """Return the base names that match a shell pattern."""
        return sorted(fnmatch.filter(self._by_name, pattern))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.paths():
            found[path.rpartition("/")[2]].append(path)
        return found
