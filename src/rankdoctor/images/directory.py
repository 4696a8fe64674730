"""Reads a root directory on this machine as an image, on demand."""

import contextlib
import os
import stat
from typing import IO

from rankdoctor.images.errors import NotKept
from rankdoctor.images.tree import OF_THE_KERNEL, ImageFiles, Node


class DirectoryFiles(ImageFiles):
    """Links are resolved here and never by the kernel, so an absolute link stays inside the directory."""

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
        except PermissionError as error:  # The container's user may still be able to read it.
            raise NotKept(path) from error
