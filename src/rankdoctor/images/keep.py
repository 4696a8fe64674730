"""Chooses what to keep of a file: what the loader model, the version readers and the import walk will read."""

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
_TELLS_VERSION = re.compile(r"lib(.*[nr]ccl|mpi|open-(rte|pal)|prrte|pmix|hwloc|torch_cuda(_cpp)?\.so)")
_MARKS = ("MPI_Init", "ncclCommInitRank")

Piece = tuple[int, bytes]
"""An offset in the file, and the bytes there."""


def pieces(path: str, mode: int, size: int, read: Callable[[int], bytes], spool: IO[bytes]) -> Iterator[Piece]:
    """The parts to keep, in order. `read` goes forward only, so a large ELF file passes through `spool`."""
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
        for start, end in _joined(_elf_parts(name, spool, size), size):
            spool.seek(start)
            for at in range(start, end, CHUNK):
                yield at, spool.read(min(CHUNK, end - at))
    elif may_run:
        yield 0, head


class _Watched(io.RawIOBase):
    """Notes which parts of a file are read."""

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
        return _Watched(self._file, self._size, self.parts)


def _elf_parts(name: str, file: IO[bytes], size: int) -> list[tuple[int, int]]:
    """The loader model's own reader goes over the file, so it will later find all that it looks for."""
    fs = _OneFile(file, size)
    with contextlib.suppress(ElfError, struct.error, IndexError, ValueError, OverflowError):
        elf = Elf(fs, name, Status(stat.S_IFREG, size, (0, 0), 0))
        elf.symbols.relocation_tables()
        is_program = elf.interpreter and not elf.soname and size <= _PROGRAM
        if is_program or _TELLS_VERSION.match(name) or any(map(elf.defines, _MARKS)):
            found = [sections.find(fs.open(name), each) for each in (b".rodata", b".data")]
            fs.parts += [(start, start + min(length, _STRINGS)) for start, length in filter(None, found)]
    return fs.parts


def _joined(parts: list[tuple[int, int]], size: int) -> list[list[int]]:
    joined: list[list[int]] = []
    for start, end in sorted(parts):
        if joined and start <= joined[-1][1] + 4096:
            joined[-1][1] = max(joined[-1][1], min(end, size))
        elif start < size:
            joined.append([start, min(end, size)])
    return joined
