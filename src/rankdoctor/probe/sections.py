"""Finds a section of a 64-bit ELF file by name. The loader never looks at sections, so its model has no need to."""

import struct
from typing import IO, Optional, Tuple


def find(file: IO[bytes], name: bytes) -> Optional[Tuple[int, int]]:
    """Return the section's offset and size.

    A damaged file raises struct.error, IndexError, ValueError or OverflowError.
    """
    start, count, names_at = struct.unpack("<40xQ12xHH", read(file, 64, 0))
    sections = list(struct.iter_unpack("<I20xQQ24x", read(file, 64 * count, start)))
    names = read(file, min(sections[names_at][2], 1 << 20), sections[names_at][1])
    return next(((at, size) for offset, at, size in sections if names.startswith(name + b"\0", offset)), None)


def read(file: IO[bytes], size: int, offset: int) -> bytes:
    file.seek(offset)
    return file.read(size)
