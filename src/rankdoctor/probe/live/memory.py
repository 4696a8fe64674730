"""Reads another process's memory and finds the files that it has mapped. Nothing is written and nothing is paused."""

import os
import struct
from typing import Dict, List, NamedTuple, Optional, Tuple

from .objectfile import MALFORMED, Descriptor, ObjectFile


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    identity: Tuple[str, str]  # device and inode
    path: str


def _parse_mapping(line: bytes) -> Mapping:
    span, permissions, offset, device, inode, *path = line.decode("utf-8", "surrogateescape").split(None, 5)
    start, end = span.split("-")
    return Mapping(int(start, 16), int(end, 16), permissions, int(offset, 16), (device, inode), "".join(path))


class Memory:
    """One process's address space. Opening it needs the same permission as ptrace."""

    def __init__(self, pid: int) -> None:
        self.proc = f"/proc/{pid}"
        self._mem = Descriptor(self.proc + "/mem")
        with open(self.proc + "/maps", "rb") as file:
            # A torch process has thousands of mappings, so only those that are asked for are parsed.
            self._lines = file.read().splitlines()
        self._parsed: Dict[int, Mapping] = {}

    def read(self, address: int, size: int) -> bytes:
        """Return exactly `size` bytes. Raises ValueError if they are not mapped."""
        try:
            data = self._mem.read(address, size)
        except (OSError, OverflowError):
            data = b""
        if len(data) != size:
            raise ValueError("an address is not mapped")
        return data

    def words(self, address: int, count: int) -> Tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self.read(address, 8 * count))

    def mapping_at(self, address: int) -> Optional[Mapping]:
        low, high = 0, len(self._lines)
        while low < high:
            middle = (low + high) // 2
            if middle not in self._parsed:
                self._parsed[middle] = _parse_mapping(self._lines[middle])
            mapping = self._parsed[middle]
            if address < mapping.start:
                high = middle
            elif address >= mapping.end:
                low = middle + 1
            else:
                return mapping
        return None

    def mappings_named(self, text: str) -> List[Mapping]:
        """Return the mappings whose path contains `text`."""
        wanted = text.encode("utf-8", "surrogateescape")
        return [_parse_mapping(line) for line in self._lines if wanted in line]

    def object_file(self, mapping: Mapping, cache: Dict[object, ObjectFile]) -> ObjectFile:
        """Open the ELF file behind a mapping, or recall it from `cache`, which processes may share.

        A path is followed inside the process's own root, so containers work, and the file must begin with the
        bytes that are mapped. Only root may open a deleted library; others get what is mapped of it, which has
        the unwind tables and exported names, but no lines.
        """
        shared, private = (mapping.identity, mapping.path), (self.proc, mapping.start)
        for key in (shared, private):
            if key in cache:
                return cache[key]
        parts = [part for part in self.mappings_named(mapping.path) if part[4:] == mapping[4:]]

        def read_mapped(offset: int, size: int) -> bytes:
            for part in parts:
                if part.permissions[0] == "r" and 0 <= offset - part.offset <= part.end - part.start - size:
                    return self.read(part.start + offset - part.offset, size)
            raise ValueError("that part of the file is not mapped")

        paths = [f"{self.proc}/map_files/{mapping.start:x}-{mapping.end:x}"]
        if mapping.path.startswith("/"):
            # The plain path is for a chroot, whose mappings are listed with the paths that they have outside it.
            paths = [f"{self.proc}/root{mapping.path}", mapping.path, *paths, self.proc + "/exe"]
        head = read_mapped(0, 1024)
        for path in filter(os.path.isfile, paths):
            try:
                file = Descriptor(path)
                if file.read(0, 1024) == head:
                    cache[shared] = ObjectFile(file.read, path)
                    return cache[shared]
            except (OSError, *MALFORMED):
                continue
        cache[private] = ObjectFile(read_mapped, "", parts[0].start)
        return cache[private]
