"""A root directory on this machine, read as it is asked about."""

import contextlib
import os
import stat
from typing import IO

from rankdoctor.images.errors import NotKept
from rankdoctor.images.tree import OF_THE_KERNEL, ImageFiles, Node


class DirectoryFiles(ImageFiles):
    """The kernel never follows a link for it, so an absolute one stays inside the directory."""

    def __init__(self, path: str) -> None:
        super().__init__(Node(os.stat(path).st_mode, source=os.path.realpath(path)))
        self._inodes: dict[tuple[int, int], Node] = {}

    def children(self, directory: Node) -> dict[str, Node]:
        if directory.children is None:
            directory.children = {}
            with contextlib.suppress(OSError):
                for name in os.listdir(directory.source):
                    with contextlib.suppress(OSError):
                        directory.children[name] = node = self._node(os.path.join(directory.source, name))
                        if directory is self.root and f"/{name}" in OF_THE_KERNEL:
                            node.children = {}
        return directory.children

    def _node(self, path: str) -> Node:
        found = os.lstat(path)
        node = Node(found.st_mode, found.st_size, os.readlink(path) if stat.S_ISLNK(found.st_mode) else "", path)
        return self._inodes.setdefault((found.st_dev, found.st_ino), node) if stat.S_ISREG(node.mode) else node

    def content(self, node: Node, path: str) -> IO[bytes]:
        try:
            return open(node.source, "rb")
        except PermissionError as error:  # which says nothing of the container's user
            raise NotKept(path) from error
