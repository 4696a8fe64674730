"""Reads the targets of HIP's device code, which is a series of Clang offload bundles in `.hip_fatbin`.

The format is described in clang.llvm.org/docs/ClangOffloadBundler.html.
"""

import ctypes
import os
import struct
import zlib
from typing import IO, List, Set, Tuple

from .. import Json
from ..context import Context

_PLAIN, _COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
# For each version of a compressed bundle: its header, of which only the method and the total size are read.
_HEADERS = {2: "<6xHI12x", 3: "<6xHQ16x"}
_ALIGNMENT = _TABLE_SIZE = 4096
_MAX_BLOCK = 1 << 18


class _Buffer(ctypes.Structure):
    """`ZSTD_inBuffer` or `ZSTD_outBuffer`."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


def code(context: Context, file: IO[bytes], start: int, size: int) -> Json:
    """Parse a `.hip_fatbin` section into a `Code`."""
    targets: Set[str] = set()
    at, whole = start, True
    try:
        while at + len(_PLAIN) < start + size and whole:
            names, length = _bundle(file, at)
            targets.update(name.partition("-amdhsa-")[2].lstrip("-") for name in names if "-amdhsa-" in name)
            at += (length // _ALIGNMENT + 1) * _ALIGNMENT if length % _ALIGNMENT else length
            whole = context.seconds > 1
    except (OSError, KeyError, ValueError, struct.error, zlib.error):
        whole = False
    return {"size": size, "gfx": sorted(targets), "whole": whole}


def _bundle(file: IO[bytes], at: int) -> Tuple[List[str], int]:
    """Return the ids of the entries in the bundle at this offset, and its length. Padding has no entries."""
    head = os.pread(file.fileno(), _TABLE_SIZE, at)
    if head and not any(head):
        return [], _ALIGNMENT
    if not head.startswith(_COMPRESSED):
        return _entries(head)
    layout = _HEADERS[struct.unpack_from("<H", head, 4)[0]]
    method, length = struct.unpack_from(layout, head)
    packed = os.pread(file.fileno(), min(length, _MAX_BLOCK), at)[struct.calcsize(layout) :]
    return _entries(_unzstd(packed) if method else zlib.decompressobj().decompress(packed, _TABLE_SIZE))[0], length


def _entries(head: bytes) -> Tuple[List[str], int]:
    """Parse the table at the start of an uncompressed bundle."""
    if not head.startswith(_PLAIN):
        raise ValueError("not an offload bundle")
    names, at, end = [], len(_PLAIN) + 8, 1
    for _ in range(struct.unpack_from("<Q", head, len(_PLAIN))[0]):
        offset, size, length = struct.unpack_from("<3Q", head, at)
        names.append(struct.unpack_from("{}s".format(length), head, at + 24)[0].decode("ascii"))
        at, end = at + 24 + length, max(end, offset + size)
    return names, end


def _unzstd(packed: bytes) -> bytes:
    """Return the start of a Zstandard stream. Python has no decoder before 3.14, but package managers need libzstd."""
    zstd = ctypes.CDLL("libzstd.so.1")
    zstd.ZSTD_createDStream.restype = ctypes.c_void_p
    stream, head = ctypes.c_void_p(zstd.ZSTD_createDStream()), ctypes.create_string_buffer(_TABLE_SIZE)
    target, source = _Buffer(ctypes.cast(head, ctypes.c_char_p), _TABLE_SIZE, 0), _Buffer(packed, len(packed), 0)
    zstd.ZSTD_initDStream(stream)
    zstd.ZSTD_decompressStream(stream, ctypes.byref(target), ctypes.byref(source))
    zstd.ZSTD_freeDStream(stream)
    return head.raw[: target.position]
