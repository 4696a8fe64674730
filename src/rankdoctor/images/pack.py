"""A pack is a cache file. It holds the kept parts of files, then a list of all members, then that list's offset."""

import io
import os
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import msgspec

from rankdoctor.images.errors import NotKept
from rankdoctor.images.keep import ELF, Piece

_TRAILER = struct.Struct("<QI")  # the list's offset and checksum

Extent = tuple[int, int, int]
"""An extent is an offset in the file, a length, and an offset in the pack."""


class Member(msgspec.Struct, array_like=True, gc=False):
    path: bytes
    mode: int
    """The mode is 0 for a hard link."""
    size: int = 0
    link: bytes = b""
    extents: tuple[Extent, ...] = ()


def append(pack: IO[bytes], pieces: Iterable[Piece]) -> tuple[Extent, ...]:
    """Write a file's pieces to the pack, and return their extents."""
    extents: list[Extent] = []
    for offset, data in pieces:
        if extents and sum(extents[-1][:2]) == offset:
            extents[-1] = (extents[-1][0], extents[-1][1] + len(data), extents[-1][2])
        else:
            extents.append((offset, len(data), pack.tell()))
        pack.write(data)
    return tuple(extents)


def finish(pack: IO[bytes], members: list[Member]) -> None:
    """Write the list of members and the trailer."""
    listing = msgspec.msgpack.encode(members)
    pack.write(listing + _TRAILER.pack(pack.tell(), zlib.crc32(listing)))


def members(path: Path) -> list[Member] | None:
    """Return a pack's members, or None if it is missing or incomplete."""
    try:
        with path.open("rb") as pack:
            end = pack.seek(-_TRAILER.size, os.SEEK_END)
            start, checksum = _TRAILER.unpack(pack.read())
            pack.seek(min(start, end))
            listing = pack.read(end - pack.tell())
        return msgspec.msgpack.decode(listing, type=list[Member]) if zlib.crc32(listing) == checksum else None
    except (OSError, msgspec.DecodeError):
        return None


def content(pack: Path, member: Member, path: str) -> IO[bytes]:
    """Open a member. The omitted parts of an ELF file read as zeros, and those of any other file raise `NotKept`."""
    if not member.size:
        return io.BytesIO()
    if not member.extents:
        raise NotKept(path)
    try:
        return io.BufferedReader(_SparseReader(pack.open("rb", 0), member, path))
    except OSError as error:  # the cache was emptied
        raise NotKept(path) from error


class _SparseReader(io.RawIOBase):
    def __init__(self, pack: IO[bytes], member: Member, path: str) -> None:
        self._pack, self._member, self._path, self._at = pack, member, path, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._pack.close()
        super().close()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._member.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._read_next(min(len(buffer), self._member.size - self._at)) if self._at < self._member.size else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def _read_next(self, limit: int) -> bytes:
        extents, at = self._member.extents, self._at
        for start, length, place in extents:
            if at < start:
                return bytes(min(limit, start - at))
            if at < start + length:
                return os.pread(self._pack.fileno(), min(limit, start + length - at), place + at - start)
        if os.pread(self._pack.fileno(), len(ELF), extents[0][2]) != ELF:
            raise NotKept(self._path)
        return bytes(limit)
