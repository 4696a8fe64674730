"""Stacks layers into one file system, following layer.md in the OCI image specification."""

import contextlib
import os
import stat
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from typing import IO

from rankdoctor.images import layer, pack
from rankdoctor.images.layer import Layer
from rankdoctor.images.pack import Member
from rankdoctor.images.progress import Progress
from rankdoctor.images.tree import ImageFiles, Node, new_directory

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_MAX_THREADS = 4


class StackedFiles(ImageFiles):
    def content(self, node: Node, path: str) -> IO[bytes]:
        source, member = node.source
        return pack.content(source, member, path)

    def apply_layer(self, source: object, members: list[Member]) -> None:
        """Add a layer's members on top of the tree. `source` is the file that holds their content."""
        entries = [(*os.fsdecode(member.path).rpartition("/")[::2], member) for member in members]
        # Whiteouts hide only files of lower layers, wherever they appear in this one.
        for directory, name, _ in entries:
            if name.startswith(_WHITEOUT):
                self._apply_whiteout(directory, name)
        last, children = None, {}
        for directory, name, member in entries:
            if not name or name.startswith(_WHITEOUT) or "/" + _WHITEOUT in directory:
                continue
            if directory != last:
                last, children = directory, self._make_directory(directory)
            old = children.get(name)
            if not member.mode:
                with contextlib.suppress(OSError):
                    target = self.resolve(os.fsdecode(member.link), follow=False)[0]
                    if target.children is None:
                        children[name] = target
            elif not stat.S_ISDIR(member.mode):
                children[name] = Node(member.mode, member.size, os.fsdecode(member.link), (source, member))
            elif old and old.children is not None:
                old.mode = member.mode
            else:
                children[name] = Node(member.mode, children={})

    def _apply_whiteout(self, directory: str, name: str) -> None:
        children = self.children(self.root)
        for part in directory.split("/")[1:]:
            children = (children[part].children or {}) if part in children else {}
        if name == _OPAQUE:
            children.clear()
        else:
            children.pop(name.removeprefix(_WHITEOUT), None)

    def _make_directory(self, directory: str) -> dict[str, Node]:
        """Return the directory's children, creating it if needed. An archive need not list a file's parents."""
        children = self.children(self.root)
        for part in filter(None, self.realpath(directory).split("/")):
            if part not in children or children[part].children is None:
                children[part] = new_directory()
            children = self.children(children[part])
        return children


def stack_layers(layers: Sequence[Layer], label: str, progress: Progress) -> StackedFiles:
    known = {each.digest: pack.members(each.pack) for each in layers}
    unread = {each.digest: each for each in layers if known[each.digest] is None}
    if unread:
        known.update(zip(unread, _read_layers([*unread.values()], label, progress), strict=True))
    files = StackedFiles()
    for each in layers:
        files.apply_layer(each.pack, known[each.digest] or [])
    return files


def _read_layers(layers: list[Layer], label: str, progress: Progress) -> list[list[Member]]:
    done, total = 0, sum(each.size for each in layers)
    lock, stop = threading.Lock(), threading.Event()

    def count(size: int) -> None:
        nonlocal done
        if stop.is_set():
            raise CancelledError
        with lock:
            done += size
            progress(label, min(done, total), total)

    with ThreadPoolExecutor(min(_MAX_THREADS, len(os.sched_getaffinity(0)))) as pool:
        try:
            futures = [pool.submit(layer.read, each, count) for each in layers]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
            return [future.result() for future in futures]
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
