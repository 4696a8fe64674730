"""Counts, hashes and decompresses the bytes of a blob as they are read."""

import hashlib
import io
import re
import sys
import tarfile
from collections.abc import Callable
from typing import IO, Any, cast

from rankdoctor.images.errors import ImageError

_GZIP = b"\x1f\x8b"
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # a frame, or a skippable one
_DAMAGE = (EOFError, tarfile.TarError, RecursionError)  # `tarfile` recurses on each extended header
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")


def digest_file_name(digest: str) -> str:
    """Return the digest as a file name. It comes from the image, so it is validated before use in a path or a URL."""
    if not _DIGEST.fullmatch(digest):
        raise ImageError(f"it names a part by {digest[:80]!r}, which is not a SHA-256 or SHA-512 digest")
    return digest.replace(":", "-")


def short(digest: str) -> str:
    return digest[:19]


def matches(data: bytes, digest: str) -> bool:
    kind, _, value = digest.partition(":")
    return hashlib.new(kind, data).hexdigest() == value


class MeteredReader(io.RawIOBase):
    """Reports the size of each read to `count`, and hashes the data if there is a `digest` to compare with."""

    def __init__(self, source: Any, digest: str = "", count: Callable[[int], None] = lambda _: None) -> None:
        self._source, self._digest, self._count = source, digest, count
        self._hash = hashlib.new(digest.partition(":")[0]) if digest else None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._source.readinto(buffer)
        if self._hash:
            self._hash.update(memoryview(buffer)[:size])
        self._count(size)
        return size

    def is_intact(self) -> bool:
        """Return whether the data matches the digest. Call it after everything has been read."""
        return not self._hash or self._hash.hexdigest() == self._digest.partition(":")[2]


def is_compressed(head: bytes) -> bool:
    return head.startswith(_GZIP) or bool(_ZSTD.match(head))


def open_decompressed(source: "io.BufferedReader[Any]") -> tuple[IO[bytes], tuple[type[Exception], ...]]:
    """Return the content, and the error types that indicate damage.

    Media types are often wrong, so the first bytes decide the format.
    """
    head = source.peek(4)
    if head.startswith(_GZIP):
        from isal import igzip, isal_zlib

        return cast(Any, igzip).open(source), (*_DAMAGE, igzip.BadGzipFile, cast(Any, isal_zlib.error))
    if _ZSTD.match(head):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        return cast(IO[bytes], zstd.ZstdFile(source)), (*_DAMAGE, zstd.ZstdError)
    return source, _DAMAGE
