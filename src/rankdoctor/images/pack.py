"""A file of the cache: the kept parts of some files, then the list of all of them, then that list's place."""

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
"""An offset in the file, a length, and an offset in the pack."""


class Member(msgspec.Struct, array_like=True, gc=False):
    path: bytes
    mode: int
    """0 for a hard link."""
    size: int = 0
    link: bytes = b""
    extents: tuple[Extent, ...] = ()


def append(pack: IO[bytes], pieces: Iterable[Piece]) -> tuple[Extent, ...]:
    extents: list[Extent] = []
    for offset, data in pieces:
        if extents and sum(extents[-1][:2]) == offset:
            extents[-1] = (extents[-1][0], extents[-1][1] + len(data), extents[-1][2])
        else:
            extents.append((offset, len(data), pack.tell()))
        pack.write(data)
    return tuple(extents)


def finish(pack: IO[bytes], members: list[Member]) -> None:
    listing = msgspec.msgpack.encode(members)
    pack.write(listing + _TRAILER.pack(pack.tell(), zlib.crc32(listing)))


def members(path: Path) -> list[Member] | None:
    """None if there is no such pack, or it is not whole."""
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
    """What was left out of an ELF file reads as zeros. To read what was left out of another raises `NotKept`."""
    if not member.size:
        return io.BytesIO()
    if not member.extents:
        raise NotKept(path)
    try:
        return io.BufferedReader(_Sparse(pack.open("rb", 0), member, path))
    except OSError as error:  # the cache was emptied
        raise NotKept(path) from error


class _Sparse(io.RawIOBase):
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
        data = self._next(min(len(buffer), self._member.size - self._at)) if self._at < self._member.size else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def _next(self, most: int) -> bytes:
        extents, at = self._member.extents, self._at
        for start, length, place in extents:
            if at < start:
                return bytes(min(most, start - at))
            if at < start + length:
                return os.pread(self._pack.fileno(), min(most, start + length - at), place + at - start)
        if os.pread(self._pack.fileno(), len(ELF), extents[0][2]) != ELF:
            raise NotKept(self._path)
        return bytes(most)
