"""Tells different builds of one file apart."""

import zlib

from .loader import ElfError, FileSystem, read_elf

_MAX_READ = 4 << 20


def fingerprint(path: str, fs: FileSystem) -> str:
    """Return a text that copies of one build share: the GNU build id, or else a checksum of both ends."""
    try:
        key = (fs.stat(path), "fingerprint")
        if key not in fs.parsed:
            fs.parsed[key] = _build_id(path, fs) or _checksum(path, fs)
    except OSError:
        return fs.realpath(path)
    found: str = fs.parsed[key]
    return found


def _build_id(path: str, fs: FileSystem) -> str:
    try:
        return read_elf(path, fs).build_id()
    except ElfError:
        return ""


def _checksum(path: str, fs: FileSystem) -> str:
    size = fs.stat(path).size
    with fs.open(path) as file:
        head = file.read(_MAX_READ)
        file.seek(max(len(head), size - _MAX_READ))
        return "{}-{:08x}".format(size, zlib.crc32(head + file.read(_MAX_READ)))
