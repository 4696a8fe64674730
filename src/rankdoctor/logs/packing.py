"""Opens compressed streams and archives as they are read. Nothing is written to disk."""

import io
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import IO, Any, NamedTuple

from rankdoctor.logs.reader import BLOCK

HEAD = 64 * 1024
"""A file's kind is told from this many bytes."""
_UNSUPPORTED = {
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "rar",
    b"\x04\x22\x4d\x18": "lz4",
    b"\x1f\x9d": "compress",
}
_MAX_ZIP_IN_MEMORY = 64 * 1024 * 1024


class Unreadable(Exception):
    """An input cannot be read. The message says why."""


class Member(NamedTuple):
    """A file or a symbolic link in an archive. Its blocks must be read before the next member is asked for."""

    name: str
    size: int
    blocks: Iterator[bytes]
    target: str | None = None


def read_blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield a file's bytes. The first block is small, since most files are, and a large buffer is slow to set up."""
    head = file.read(HEAD)
    yield head
    if len(head) == HEAD:
        yield from iter(partial(file.read, BLOCK), b"")


def peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return enough of the first bytes to tell the format, and all the blocks."""
    head = b""
    try:
        while len(head) < 512 and (block := next(blocks, None)) is not None:
            head += block
    except Unreadable as error:
        if not head:
            raise
        return head, _then_raise([head], error)
    return head, chain([head], blocks)


def in_memory(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Read the blocks now, and return an iterator that yields them and then raises any error that they ended with."""
    read: list[bytes] = []
    try:
        read.extend(blocks)
    except Unreadable as error:
        return _then_raise(read, error)
    return iter(read)


def _then_raise(blocks: list[bytes], error: Unreadable) -> Iterator[bytes]:
    yield from blocks
    raise error


def unsupported_format(head: bytes) -> str | None:
    """Return the name of the packed format that starts with these bytes, if it is one that cannot be read."""
    return next((name for magic, name in _UNSUPPORTED.items() if head.startswith(magic)), None)


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar" and b"\0" in head[:257]


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def decompressed(head: bytes, blocks: Iterator[bytes]) -> Iterator[bytes] | None:
    """Return the decompressed blocks of a stream that starts with `head`, or None if it is not compressed."""
    if head.startswith(b"\x1f\x8b"):
        from isal import igzip_lib

        return _decompress(blocks, partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP), igzip_lib.IsalError)
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        return _decompress(blocks, zstd.ZstdDecompressor, zstd.ZstdError)
    if head.startswith(b"\xfd7zXZ\0"):
        import lzma

        return _decompress(blocks, lzma.LZMADecompressor, lzma.LZMAError)
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        import bz2

        return _decompress(blocks, bz2.BZ2Decompressor, OSError)
    return None


def _decompress(compressed: Iterator[bytes], new_decompressor: Callable[[], Any], error_type: Any) -> Iterator[bytes]:
    """Decompress every member of a stream.

    The libraries' file objects are not used, because they drop the last block of a truncated stream, and the job's
    error with it.
    """
    member = new_decompressor()
    try:
        for data in (block[at : at + HEAD] for block in compressed for at in range(0, len(block), HEAD)):
            while data or not (member.eof or member.needs_input):
                if member.eof:
                    if not (data := data.lstrip(b"\0")):
                        break
                    member = new_decompressor()
                yield member.decompress(data, BLOCK)
                data = member.unused_data if member.eof else b""
    except error_type as error:
        raise Unreadable(f"it is damaged: {error}") from None
    if not member.eof:
        raise Unreadable("it is cut short or damaged")


class _BlockFile:
    """A file that reads from an iterator of blocks, and can seek only forwards."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._block, self._position = blocks, io.BytesIO(), 0
        self.error: Unreadable | None = None
        """This ended the blocks early. It is kept for later, so that the bytes before it can be read."""

    def read(self, size: int) -> bytes:
        data = self._block.read(size)
        while len(data) < size and (block := self._next_block()) is not None:
            self._block = io.BytesIO(block)
            data += self._block.read(size - len(data))
        self._position += len(data)
        return data

    def _next_block(self) -> bytes | None:
        try:
            return next(self._blocks, None)
        except Unreadable as error:
            self.error = error
            return None

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        while self._position < position and self.read(min(position - self._position, BLOCK)):
            pass


def tar_members(blocks: Iterator[bytes], seekable: IO[bytes] | None) -> Iterator[Member]:
    """Yield a tar archive's members. With `seekable`, the archive's own file, the unwanted ones are skipped unread."""
    import tarfile

    class Header(tarfile.TarInfo):
        @classmethod
        def frombuf(cls, buf: Any, encoding: str, errors: str) -> Any:
            # tarfile takes a damaged or missing header for the end of the archive.
            try:
                return super().frombuf(buf, encoding, errors)
            except tarfile.HeaderError:
                if buf != bytes(tarfile.BLOCKSIZE):
                    raise Unreadable("it is cut short or damaged") from None
                raise

    def read(info: tarfile.TarInfo) -> Iterator[bytes]:
        if info.issparse():
            yield from read_blocks(archive.extractfile(info) or io.BytesIO())
            return
        # tarfile's own reader drops the last block of a truncated member.
        file.seek(info.offset_data)
        left = info.size
        while left:
            if not (block := file.read(min(left, BLOCK))):
                raise Unreadable("it is cut short")
            left -= len(block)
            yield block

    if seekable:
        seekable.seek(0)
    file: Any = seekable or _BlockFile(blocks)
    try:
        with tarfile.TarFile(fileobj=file, tarinfo=Header) as archive:
            for info in archive:
                if info.issym():
                    yield Member(info.name, 0, iter(()), info.linkname)
                elif info.isfile():
                    yield Member(info.name, info.size, read(info))
        if not seekable:
            # The checksum of a compressed stream comes after the end of the archive.
            file.seek(sys.maxsize)
            if file.error:
                raise file.error
    except (tarfile.TarError, ValueError, RecursionError):
        raise Unreadable("it is cut short or damaged") from None


def zip_members(blocks: Iterator[bytes], seekable: IO[bytes] | None) -> Iterator[Member]:
    """Yield a zip archive's members. Its index is at its end, so without `seekable` it is read into memory."""
    import lzma
    import stat
    import zipfile
    import zlib

    errors = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OSError, NotImplementedError)

    def read(info: zipfile.ZipInfo) -> Iterator[bytes]:
        if info.flag_bits & 1:
            raise Unreadable("it is encrypted")
        try:
            with archive.open(info) as file:
                yield from read_blocks(file)
        except errors as error:
            raise Unreadable(f"it cannot be unpacked: {error}") from None

    if seekable is None:
        seekable = io.BytesIO()
        for block in blocks:
            seekable.write(block)
            if seekable.tell() > _MAX_ZIP_IN_MEMORY:
                raise Unreadable("a zip archive of this size can be read only from a file of its own")
    try:
        archive = zipfile.ZipFile(seekable)
    except errors:
        raise Unreadable("it is cut short or damaged") from None
    for info in archive.infolist():
        if stat.S_ISLNK(info.external_attr >> 16):
            yield Member(info.filename, 0, iter(()), next(read(info)).decode(errors="replace"))
        elif not info.filename.endswith("/"):
            yield Member(info.filename, info.file_size, read(info))
