"""Reads /etc/ld.so.cache, in the old format, the new, or the old followed by the new.

The layout is glibc's sysdeps/generic/dl-cache.h. A cache that cannot be understood is empty, as it is
to the loader.
"""

import os
import struct
from typing import Dict, List, NamedTuple, Optional

from ..files import FileSystem, contents, status
from .glibc import CACHE, Glibc

PATH = CACHE
_OLD, _NEW = b"ld.so-1.7.0", b"glibc-ld.so.cache1.1"
_EXTENSION_MAGIC, _HWCAPS_SECTION = 0xEAA42174, 1


class Entry(NamedTuple):
    flags: int
    path: bytes
    legacy: int  # one bit for each legacy subdirectory that the path is in
    level: Optional[str]  # its glibc-hwcaps subdirectory
    kernel: bytes = b""  # its `Elf.kernel`, last number first


def parse(data: bytes) -> Dict[bytes, List[Entry]]:
    def text(offset: int) -> bytes:
        return data[offset : data.index(b"\0", offset)]

    entries: Dict[bytes, List[Entry]] = {}
    try:
        base = 0
        if data.startswith(_OLD):
            end = 16 + 12 * struct.unpack_from("<I", data, 12)[0]
            base = (end + 7) & ~7
            if not data.startswith(_NEW, base):
                for flags, name, path in struct.iter_unpack("<III", data[16:end]):
                    entries.setdefault(text(end + name), []).append(Entry(flags, text(end + path), 0, None))
        if not data.startswith(_NEW, base):
            return entries
        count, extension = struct.unpack_from("<I8xI", data, base + 20)
        levels = [os.fsdecode(text(base + offset)) for offset in _level_offsets(data, extension)]
        for flags, name, path, kernel, hwcap in struct.iter_unpack("<III4sQ", data[base + 48 :][: 24 * count]):
            level = None
            if hwcap >> 62 == 1:
                index, hwcap = hwcap & 0xFFFFFFFF, 0
                level = levels[index] if index < len(levels) else ""
            entries.setdefault(text(base + name), []).append(Entry(flags, text(base + path), hwcap, level, kernel))
    except (struct.error, ValueError):
        return {}
    return entries


def _level_offsets(data: bytes, start: int) -> List[int]:
    magic, count = struct.unpack_from("<II", data, start)
    if magic == _EXTENSION_MAGIC:
        for tag, offset, size in struct.iter_unpack("<I4xII", data[start + 8 :][: 16 * count]):
            if tag == _HWCAPS_SECTION:
                return [each for (each,) in struct.iter_unpack("<I", data[offset : offset + size])]
    return []


def look_up(fs: FileSystem, glibc: Glibc, name: str) -> List[str]:
    """Return the cached paths for `name` that suit this machine, best first. The loader tries only the first."""
    key = (glibc.cache, status(fs, glibc.cache))
    if key not in fs.parsed:
        fs.parsed[key] = parse(contents(fs, glibc.cache))
    machine = glibc.machine
    entries = [each for each in fs.parsed[key].get(os.fsencode(name), ()) if each.flags == machine.cache_flags]
    allowed = 0
    if any(each.legacy for each in entries):
        # 2.39 searches no legacy subdirectory, yet still honours those that an older ldconfig has cached.
        names = glibc.legacy or ["tls", *glibc.capabilities()]
        allowed = sum(1 << bit for bit, directory in machine.cache_bits.items() if directory in names)
        if glibc.version < (2, 26):
            allowed &= ~2  # x86_64 was then the platform's name alone, not yet a capability
    best = [each for level in glibc.levels for each in entries if each.level == level]
    best += [each for each in entries if each.level is None and not each.legacy & ~allowed]
    # The loader skips entries for a later kernel. They go last, so that a search which ends at one can say why.
    best.sort(key=lambda each: () < glibc.kernel < tuple(each.kernel[::-1]))
    return [os.fsdecode(each.path) for each in best]
