"""Turns the paths that the user gave into streams of bytes."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

from rankdoctor.logs.reader import BLOCK

STANDARD_INPUT = "standard input"
_NOT_LOGS = re.compile(
    r"\.(?:py[cix]?|ipynb|sh|sbatch|slurm|ya?ml|toml|md|rst|html|c|cc|cpp|cu|h|hpp|js|pt|pth|ckpt|safetensors|npy|so)$"
    r"|(?<!error)\.json$"
)
_CONTROLS = bytes({*range(1, 7), *range(14, 32)} - {0x1B})
_SAMPLE = 8192
_COMPRESSED_BLOCK = 64 * 1024


class Unreadable(Exception):
    """A log cannot be read. The message says why."""


class NotALog(Unreadable):
    """The file is empty or is not text."""


def files_under(directory: str) -> Iterator[tuple[str, bool]]:
    """Yield each file, and whether its name allows it to be a log. A directory that cannot be listed is yielded too."""
    unlistable: list[OSError] = []
    for parent, directories, names in os.walk(directory, onerror=unlistable.append):
        directories[:] = sorted(name for name in directories if not name.startswith(".") and name != "site-packages")
        for path in sorted(os.path.join(parent, name) for name in names if not name.startswith(".")):
            yield path, os.path.isfile(path) and not _NOT_LOGS.search(path)
    yield from ((error.filename, True) for error in unlistable)


def blocks(path: str) -> Iterator[bytes]:
    """Yield a log's bytes, decompressed. `-` is standard input. Raises Unreadable after yielding what could be read."""
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            head = file.read(4)
            if decompressor := _decompressor(head):
                yield from _require_text(
                    _decompress(chain([head], iter(partial(file.read, _COMPRESSED_BLOCK), b"")), *decompressor)
                )
            else:
                yield from _require_text(chain([head + file.read(BLOCK)], iter(partial(file.read, BLOCK), b"")))
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None


def _decompressor(head: bytes) -> tuple[Callable[[], Any], Any] | None:
    """Return a decompressor factory and its error type for a stream with these first bytes, or None."""
    if head[:2] == b"\x1f\x8b":
        from isal import igzip_lib

        return partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP), igzip_lib.IsalError
    if head == b"\x28\xb5\x2f\xfd":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        return zstd.ZstdDecompressor, zstd.ZstdError
    return None


def _decompress(
    compressed: Iterator[bytes], new_decompressor: Callable[[], Any], error_type: type[Exception]
) -> Iterator[bytes]:
    """Decompress every member of a stream.

    The libraries' file objects are not used, because they drop the last block of a truncated stream, and the job's
    error with it.
    """
    member = new_decompressor()
    try:
        for data in compressed:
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


def _require_text(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Pass the blocks through, or raise NotALog if they are empty or binary."""
    blank_lines = 0
    for block in blocks:
        if sample := block.replace(b"\0", b"").strip()[:_SAMPLE]:
            if len(sample.translate(None, _CONTROLS)) < 0.96 * len(sample):
                raise NotALog(
                    "it is binary data, not a log; gzip and zstd are the only compressed formats that are read"
                )
            yield from (b"\n" * min(BLOCK, blank_lines - at) for at in range(0, blank_lines, BLOCK))
            yield block
            yield from blocks
            return
        blank_lines += block.count(b"\n")
    raise NotALog("it is empty")
