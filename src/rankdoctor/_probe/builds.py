"""Tells builds of one file apart."""

import contextlib
import zlib

from .loader import ElfError, FileSystem, read_elf

_MOST_READ = 4 << 20


def fingerprint(path: str, fs: FileSystem) -> str:
    """Return a text that copies of one build share: the GNU build id, or else a checksum of both ends."""
    with contextlib.suppress(ElfError, OSError):
        build_id = read_elf(path, fs).build_id()
        if build_id:
            return build_id
    try:
        size = fs.stat(path).size
        with fs.open(path) as file:
            head = file.read(_MOST_READ)
            file.seek(max(len(head), size - _MOST_READ))
            return "{}-{:08x}".format(size, zlib.crc32(head + file.read(_MOST_READ)))
    except OSError:
        return fs.realpath(path)
