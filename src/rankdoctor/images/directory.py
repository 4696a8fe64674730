"""A root folder on this machine, read as it is asked about."""

import contextlib
import os
import stat
from typing import IO

from rankdoctor.images.errors import NotKept
from rankdoctor.images.tree import OF_THE_KERNEL, ImageFiles, Node


class FolderFiles(ImageFiles):
    """The kernel never follows a link for it, so an absolute one stays inside the folder."""

    def __init__(self, path: str) -> None:
        super().__init__(Node(os.stat(path).st_mode, source=os.path.realpath(path)))
        self._inodes: dict[tuple[int, int], Node] = {}

    def children(self, folder: Node) -> dict[str, Node]:
        if folder.children is None:
            folder.children = {}
            with contextlib.suppress(OSError):
                for name in os.listdir(folder.source):
                    with contextlib.suppress(OSError):
                        folder.children[name] = node = self._node(os.path.join(folder.source, name))
                        if folder is self.root and f"/{name}" in OF_THE_KERNEL:
                            node.children = {}
        return folder.children

    def _node(self, path: str) -> Node:
        found = os.lstat(path)
        node = Node(found.st_mode, found.st_size, os.readlink(path) if stat.S_ISLNK(found.st_mode) else "", path)
        return self._inodes.setdefault((found.st_dev, found.st_ino), node) if stat.S_ISREG(node.mode) else node

    def content(self, node: Node, path: str) -> IO[bytes]:
        try:
            return open(node.source, "rb")
        except PermissionError as error:  # which says nothing of the container's user
            raise NotKept(path) from error
