"""Reads a layer's archive, in one pass, into a pack."""

import io
import os
import stat
import tarfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from rankdoctor.images import cache, keep, pack
from rankdoctor.images.errors import ImageError
from rankdoctor.images.pack import Member
from rankdoctor.images.streams import MeteredReader, digest_file_name, open_decompressed, short
from rankdoctor.text.atomic_write import replacing

MAX_MEMBERS = 2_000_000
_LONGEST_PATH, _LARGEST_READ = 4096, 16 << 20
_KINDS = {
    tarfile.DIRTYPE: stat.S_IFDIR,
    tarfile.SYMTYPE: stat.S_IFLNK,
    tarfile.CHRTYPE: stat.S_IFCHR,
    tarfile.BLKTYPE: stat.S_IFBLK,
    tarfile.FIFOTYPE: stat.S_IFIFO,
}


class Layer(NamedTuple):
    digest: str
    size: int
    open: Callable[[], AbstractContextManager[Any]]
    hashed: str = "blob"
    """This says what the digest covers: the `blob`, its decompressed `content`, or "" for neither."""

    @property
    def pack(self) -> Path:
        return cache.directory() / (digest_file_name(self.digest) + ".pack")


def read(layer: Layer, count: Callable[[int], None]) -> list[Member]:
    """Read a layer into the cache and return its members. Nothing is cached unless it matches its digest."""
    subject = f"its layer {short(layer.digest)}" if layer.hashed else "it"
    with replacing(layer.pack) as out, cache.scratch() as spool, layer.open() as source:
        blob = checked = MeteredReader(source, layer.digest if layer.hashed == "blob" else "", count)
        buffered = io.BufferedReader(blob)
        content, damage_errors = open_decompressed(buffered)
        if layer.hashed == "content":
            content = io.BufferedReader(checked := MeteredReader(content, layer.digest))
        try:
            members = _read_members(_ForwardReader(content), out, spool)
            while content.read(keep.CHUNK) or buffered.read(keep.CHUNK):
                pass
        except damage_errors as error:
            raise ImageError(f"{subject} is truncated or damaged ({error})") from error
        if not checked.is_intact():
            raise ImageError(f"{subject} does not match its digest")
        pack.finish(out, members)
    return members


class _ForwardReader:
    """The minimal file that `tarfile` needs. Its own stream mode would copy every byte two more times."""

    def __init__(self, content: IO[bytes]) -> None:
        self._content, self._at, self.last = content, 0, b""

    def tell(self) -> int:
        return self._at

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LARGEST_READ:
            raise tarfile.ReadError("a header is too large")
        self.last = self._content.read(size)
        self._at += len(self.last)
        return self.last

    def read_exactly(self, size: int) -> bytes:
        if len(self.read(size)) < size:
            raise tarfile.ReadError("unexpected end of data")
        return self.last

    def seek(self, offset: int) -> None:
        if offset < self._at:
            raise tarfile.ReadError("a size is negative")
        while self._at < offset:
            self.read_exactly(min(offset - self._at, keep.CHUNK))


def _read_members(stream: _ForwardReader, out: IO[bytes], spool: IO[bytes]) -> list[Member]:
    members: list[Member] = []
    end = 0
    try:
        archive = tarfile.TarFile(fileobj=cast(Any, stream))
        while entry := archive.next():
            cast(Any, archive).members.clear()
            if len(members) == MAX_MEMBERS:
                raise ImageError(f"a layer has more than {MAX_MEMBERS:,} files")
            end = entry.offset_data
            if entry.isreg() and not entry.issparse():
                end += entry.size
            members.append(_read_member(entry, stream, out, spool))
        # `tarfile` treats a bad header as the end of the archive.
        if stream.last.strip(b"\0"):
            raise tarfile.ReadError("a header is invalid")
    except tarfile.ReadError:
        # An empty layer has no bytes at all, and umoci leaves out the padding after the last file.
        if stream.tell() != end or stream.read(1):
            raise
    return members


def _read_member(entry: tarfile.TarInfo, stream: _ForwardReader, out: IO[bytes], spool: IO[bytes]) -> Member:
    if max(len(entry.name), len(entry.linkname)) > _LONGEST_PATH:
        raise tarfile.ReadError("a name is too long")
    if not 0 <= entry.size < 1 << 62:
        raise tarfile.ReadError("a size is impossible")
    # At the root, `..` is the root.
    path = os.path.normpath("/" + entry.name.lstrip("/"))
    kind = _KINDS.get(entry.type, stat.S_IFREG)
    member = Member(os.fsencode(path), kind | entry.mode & 0o7777, entry.size, os.fsencode(entry.linkname))
    if entry.islnk():
        member.mode = 0
    elif kind == stat.S_IFREG and entry.size and not entry.issparse():
        member.extents = pack.append(out, keep.pieces(path, entry.mode, entry.size, stream.read_exactly, spool))
    return member
