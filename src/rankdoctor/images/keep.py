"""Chooses the parts of a file to cache: those that the loader model, the version readers and the import walk read."""

import contextlib
import io
import re
import stat
import struct
from collections.abc import Callable, Iterator
from typing import IO, Any

from rankdoctor.probe import sections
from rankdoctor.probe.loader import Elf, ElfError, FileSystem, Status

ELF = b"\x7fELF"
CHUNK = 1 << 18
_HEAD, _SMALL_TEXT, _SMALL_ELF, _SOURCE, _PROGRAM, _STRINGS = 1 << 15, 1 << 16, 1 << 18, 2 << 20, 16 << 20, 128 << 20

_SOURCES = re.compile(
    r"(\.(py|pth|sh|bash|conf|cfg)|/(METADATA|RECORD|(cudnn_version|cublas_api|cuda_runtime_api)\.h))$"
)
_IRRELEVANT = (".pyc", ".pyi", ".h", ".hpp", ".cuh", ".c", ".cpp", ".go", ".js", ".html", ".gz", ".png", ".mo", ".a")
_LOADER = re.compile(r"(ld-linux.*|ld64|ld-2[.\d]+|libc|libc-2[.\d]+)\.so")
_HAS_VERSION_STRING = re.compile(r"lib(.*[nr]ccl|mpi|open-(rte|pal)|prrte|pmix|hwloc|torch_cuda(_cpp)?\.so)")
_MARKER_SYMBOLS = ("MPI_Init", "ncclCommInitRank")

Piece = tuple[int, bytes]
"""A piece is an offset in the file and the bytes at that offset."""


def pieces(path: str, mode: int, size: int, read: Callable[[int], bytes], spool: IO[bytes]) -> Iterator[Piece]:
    """Yield the parts to keep, in order. `read` cannot seek, so a large ELF file is first copied to `spool`."""
    name = path.rpartition("/")[2]
    may_run = bool(mode & 0o111) or ".so" in name
    if name.endswith(_IRRELEVANT) and not may_run and not _SOURCES.search(path):
        return
    head = read(min(size, _HEAD))
    if head.startswith(ELF):
        whole = size <= (_PROGRAM if _LOADER.match(name) else _SMALL_ELF)
    elif name == "ld.so.cache":
        whole = size <= _PROGRAM
    elif head.startswith(b"#!") or _SOURCES.search(path):
        whole = size <= _SOURCE
    else:
        whole = size <= _SMALL_TEXT and b"\0" not in head
    if whole:
        yield 0, head + read(size - len(head))
    elif head.startswith(ELF):
        spool.seek(0)
        spool.write(head)
        for start in range(len(head), size, CHUNK):
            spool.write(read(min(CHUNK, size - start)))
        spool.flush()
        for start, end in _merge_ranges(_elf_parts(name, spool, size), size):
            spool.seek(start)
            for at in range(start, end, CHUNK):
                yield at, spool.read(min(CHUNK, end - at))
    elif may_run:
        yield 0, head


class _ReadTracker(io.RawIOBase):
    """Records which parts of a file are read."""

    def __init__(self, file: IO[bytes], size: int, parts: list[tuple[int, int]]) -> None:
        self._file, self._size, self._parts, self._at = file, size, parts, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset
        return offset

    def read(self, size: int = -1) -> bytes:
        self._file.seek(self._at)
        data = self._file.read(max(0, min(size, self._size - self._at)))
        self._parts.append((self._at, self._at + len(data)))
        self._at += len(data)
        return data


class _OneFile(FileSystem):
    def __init__(self, file: IO[bytes], size: int) -> None:
        super().__init__()
        self._file, self._size = file, size
        self.parts = [(0, 8192)]

    def open(self, path: str) -> Any:
        return _ReadTracker(self._file, self._size, self.parts)


def _elf_parts(name: str, file: IO[bytes], size: int) -> list[tuple[int, int]]:
    """Return the ranges that the loader model's own ELF reader reads, so that it finds them all in the cache later."""
    fs = _OneFile(file, size)
    with contextlib.suppress(ElfError, struct.error, IndexError, ValueError, OverflowError):
        elf = Elf(fs, name, Status(stat.S_IFREG, size, (0, 0), 0))
        elf.symbols.relocation_tables()
        is_program = elf.interpreter and not elf.soname and size <= _PROGRAM
        if is_program or _HAS_VERSION_STRING.match(name) or any(map(elf.defines, _MARKER_SYMBOLS)):
            found = [sections.find(fs.open(name), each) for each in (b".rodata", b".data")]
            fs.parts += [(start, start + min(length, _STRINGS)) for start, length in filter(None, found)]
    return fs.parts


def _merge_ranges(parts: list[tuple[int, int]], size: int) -> list[list[int]]:
    merged: list[list[int]] = []
    for start, end in sorted(parts):
        if merged and start <= merged[-1][1] + 4096:
            merged[-1][1] = max(merged[-1][1], min(end, size))
        elif start < size:
            merged.append([start, min(end, size)])
    return merged
