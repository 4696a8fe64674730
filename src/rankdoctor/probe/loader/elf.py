"""Reads an ELF file as the loader does: by its program headers, never its sections.

Tables are read on demand and no file stays open or mapped. Every read is bounded by the file's size,
and whatever is wrong with the contents is an `ElfError`.
"""

import os
import re
import stat
import struct
from typing import IO, Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

from ..files import HOST, FileSystem, Status
from .symbols import Symbols

ET_EXEC, ET_DYN = 2, 3
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_NOTE, _PT_GNU_STACK = 1, 2, 3, 4, 0x6474E551
_NEEDED, _STRTAB, _SONAME, _RPATH, _BIND_NOW, _RUNPATH, _FLAGS = 1, 5, 14, 15, 24, 29, 30
_FLAGS_1, _VERDEF, _VERNEED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
_AUXILIARY, _FILTER = 0x7FFFFFFD, 0x7FFFFFFF
_PT_GNU_PROPERTY = 0x6474E553
_NT_ABI_TAG, _NT_BUILD_ID = 1, 3
_X86_ISA_NEEDED = struct.pack("<II", 0xC0008002, 4)  # the property's type and size

# These limits are far above any real file. They keep a corrupt size from costing time or memory.
_MAX_BYTES, _MAX_ENTRIES, _LONGEST_STRING = 1 << 28, 4096, 1 << 18


class ElfError(Exception):
    """The file is not ELF, or is truncated or corrupt. The message does not repeat its path."""


class VersionNeed(NamedTuple):
    file: str
    name: str
    weak: bool
    hidden: bool


class Elf:
    """One file's headers and dynamic section."""

    def __init__(self, fs: FileSystem, path: str, status: Status) -> None:
        self.fs, self.path, self.status = fs, path, status
        self.interpreter: Optional[str] = None
        self.stack_flags: Optional[int] = None
        self.isa_levels = 0  # the x86-64 levels that it is marked as needing, one bit each from the baseline up
        self.tags: Dict[int, int] = {}
        self.needed: List[str] = []
        self.requests: List[Tuple[str, bool]] = []  # needed and filter names, and whether each is optional
        self.version_needs: Dict[int, VersionNeed] = {}
        self.versions: Dict[int, str] = {}
        self._segments: List[Tuple[int, int, int]] = []
        self._notes: List[Tuple[int, int]] = []
        self._symbols: Optional[Symbols] = None
        if not stat.S_ISREG(status.mode):
            raise ElfError("it is a directory" if stat.S_ISDIR(status.mode) else "it is not a regular file")
        with fs.open(path) as file:
            self._read_dynamic(file, self._read_headers(file))
            self._read_versions(file)

    def _read_headers(self, file: IO[bytes]) -> bytes:
        head = self.head = file.read(64)
        if head[:4] != b"\x7fELF":
            raise ElfError("it is not an ELF file" if head else "it is empty")
        if len(head) < 64:
            raise ElfError("it is truncated")
        if head[4] not in (1, 2) or head[5] not in (1, 2):
            raise ElfError("its ELF header is corrupt")
        self.bits = 32 * head[4]
        self.order = "<" if head[5] == 1 else ">"
        wide = self.bits == 64
        fields = struct.unpack_from(self.order + ("HH12xQ14xHH" if wide else "HH8xI10xHH"), head, 16)
        self.type: int = fields[0]
        self.machine: int = fields[1]
        start, size, count = fields[2:]
        layout = struct.Struct(self.order + ("IIQQ8xQ16x" if wide else "III4xI4xI4x"))
        if count and size != layout.size:
            raise ElfError("its ELF header is corrupt")
        dynamic = (0, 0)
        for entry in layout.iter_unpack(self._at(file, start, size * count)):
            kind, flags, offset, address, length = entry if wide else (entry[0], entry[4], *entry[1:4])
            if kind == _PT_LOAD:
                if length and offset + length > self.status.size:
                    raise ElfError("it is truncated")
                self._segments.append((address, length, offset))
            elif kind == _PT_DYNAMIC:
                dynamic = (address, min(length, 16 * _MAX_ENTRIES))
            elif kind == _PT_INTERP:
                self.interpreter = os.fsdecode(self._at(file, offset, min(length, 4096)).split(b"\0")[0])
            elif kind == _PT_NOTE:
                self._notes.append((offset, min(length, 4096)))
            elif kind == _PT_GNU_STACK:
                self.stack_flags = flags
            elif kind == _PT_GNU_PROPERTY and offset + length <= self.status.size:
                marked = self._at(file, offset, min(length, 4096)).partition(_X86_ISA_NEEDED)[2]
                self.isa_levels = int.from_bytes(marked[:4], "little")
        return self.read(file, dynamic[0], dynamic[1] - dynamic[1] % (self.bits // 4))

    def _read_dynamic(self, file: IO[bytes], section: bytes) -> None:
        requests = []
        for tag, value in struct.iter_unpack(self.order + ("QQ" if self.bits == 64 else "II"), section):
            if tag == 0:
                break
            self.tags[tag] = value
            if tag in (_NEEDED, _AUXILIARY, _FILTER):
                requests.append((tag, value))
        self.requests = [(self._string(file, value), tag == _AUXILIARY) for tag, value in requests]
        self.needed = [name for (name, _), (tag, _) in zip(self.requests, requests) if tag == _NEEDED]
        self.soname, self.rpath, self.runpath = (
            self._string(file, self.tags[tag]) if tag in self.tags else None for tag in (_SONAME, _RPATH, _RUNPATH)
        )
        flags = self.tags.get(_FLAGS_1, 0)
        self.binds_now = bool(_BIND_NOW in self.tags or self.tags.get(_FLAGS, 0) & 8 or flags & 1)
        self.no_open = bool(flags & 0x40)
        self.no_default_directories = bool(flags & 0x800)
        self.is_pie = bool(flags & 0x8000000)

    def _read_versions(self, file: IO[bytes]) -> None:
        for address, (file_name, first) in self._linked(file, self.tags.get(_VERNEED), "4xIII"):
            library = self._string(file, file_name)
            for _, (flags, index, name) in self._linked(file, address + first, "4xHHII"):
                if index & 0x7FFF in self.version_needs or len(self.version_needs) > _MAX_ENTRIES:
                    raise self.corrupt("version table")
                need = VersionNeed(library, self._string(file, name), bool(flags & 2), index > 0x7FFF)
                self.version_needs[index & 0x7FFF] = need
        for address, (index, first) in self._linked(file, self.tags.get(_VERDEF), "4xH6xII"):
            (name,) = struct.unpack(self.order + "I", self.read(file, address + first, 4))
            self.versions[index & 0x7FFF] = self._string(file, name)

    def _linked(self, file: IO[bytes], address: Optional[int], layout: str) -> Iterator[Tuple[int, Any]]:
        """Yield the records of a linked list in which each record ends with the distance to the next."""
        if address is None:
            return
        record = struct.Struct(self.order + layout)
        for _ in range(_MAX_ENTRIES):
            fields = record.unpack(self.read(file, address, record.size))
            yield address, fields[:-1]
            if not fields[-1]:
                return
            address += fields[-1]
        raise self.corrupt("version table")

    def _string(self, file: IO[bytes], index: int) -> str:
        if _STRTAB in self.tags:
            for size in (256, _LONGEST_STRING):
                text, end, _ = self.read(file, self.tags[_STRTAB] + index, size, True).partition(b"\0")
                if end:
                    return os.fsdecode(text)
        raise self.corrupt("string table")

    def _at(self, file: IO[bytes], offset: int, size: int) -> bytes:
        if size > _MAX_BYTES:
            raise self.corrupt("dynamic section")
        if offset + size <= self.status.size:
            file.seek(offset)
            data = file.read(size)
            if len(data) == size:
                return data
        raise ElfError("it is truncated")

    def read(self, file: IO[bytes], address: int, size: int, or_less: bool = False) -> bytes:
        """Return the bytes that would be mapped at `address`."""
        if not size:
            return b""
        for start, length, offset in self._segments:
            left = start + length - address
            if start <= address and left >= (1 if or_less else size):
                return self._at(file, offset + address - start, min(size, left))
        raise self.corrupt("dynamic section")

    def _note(self, kind: int) -> bytes:
        """Return the contents of the GNU note of this type, or nothing."""
        with self.fs.open(self.path) as file:
            for offset, length in self._notes:
                notes = self._at(file, offset, length) if offset + length <= self.status.size else b""
                found = re.search(b"(?s)\4\0\0\0(.)\0\0\0%c\0\0\0GNU\0" % kind, notes)
                if found:
                    return notes[found.end() :][: found.group(1)[0]]
        return b""

    def kernel(self) -> Tuple[int, ...]:
        """Return the operating system (0 for Linux) and minimum release that `.note.ABI-tag` requires, or ()."""
        tag = self._note(_NT_ABI_TAG)
        return struct.unpack("<4I", tag) if len(tag) == 16 else ()

    def build_id(self) -> str:
        return self._note(_NT_BUILD_ID).hex()

    def corrupt(self, part: str) -> ElfError:
        return ElfError(f"its {part} is corrupt")

    @property
    def symbols(self) -> Symbols:
        if self._symbols is None:
            with self.fs.open(self.path) as file:
                self._symbols = Symbols(self, file)
        return self._symbols

    def defines(self, symbol: str) -> bool:
        """Return whether the file exports `symbol`, in any version."""
        return bool(self.symbols.definitions(os.fsencode(symbol)))

    def imports(self, symbol: str) -> bool:
        return os.fsencode(symbol) in self.symbols.imported

    def data(self, symbol: str) -> Optional[bytes]:
        """Return the bytes at an exported symbol, or None if it does not exist or has no bytes in the file."""
        for index in self.symbols.definitions(os.fsencode(symbol)):
            _, _, _, address, size = self.symbols.entry(index)
            if any(start <= address <= start + length - size for start, length, _ in self._segments):
                with self.fs.open(self.path) as file:
                    return self.read(file, address, size)
        return None

    def contains(self, text: bytes) -> bool:
        return any(text in block for block in self.blocks(len(text)))

    def blocks(self, overlap: int) -> Iterator[bytes]:
        """Yield the whole file a megabyte at a time, so that a search does not hold it in memory."""
        with self.fs.open(self.path) as file:
            for start in range(0, self.status.size, 1 << 20):
                file.seek(start)
                yield file.read((1 << 20) + overlap)


def read_elf(path: str, fs: Optional[FileSystem] = None) -> Elf:
    """Parse `path`, or return the cached result if it has not changed. Raises `ElfError` or `OSError`."""
    fs = fs or HOST
    status = fs.stat(path)
    elf: Optional[Elf] = fs.parsed.get(status)
    if elf is None:
        elf = fs.parsed[status] = Elf(fs, path, status)
    elf.path = path  # the name by which it was first read may be gone
    return elf
