"""Undoes what terminals and log collectors do to a log. Line numbers are preserved.

A carriage return marks a break within a line, from a progress bar or an escaped newline.
"""

import re

_COLOUR = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)|\([A-Z])?")
_DRIVE = re.compile(rb":\\(?<=\b[A-Z]..)")
"""In a Windows path, a backslash does not start an escape."""
_OPEN_END = re.compile(rb"[\x1b\r\\][^\n]*\Z")
_ESCAPES = {
    b"\\r\\n": b"\r", b"\\n": b"\r", b"\\r": b"\r", b"\\t": b"\t", b'\\"': b'"', b"\\'": b"'", b"\\/": b"/",
    b"\\u001b": b"\x1b", b"\\u003c": b"<", b"\\u003e": b">", b"\\u0026": b"&", b"\\u0027": b"'",
}  # fmt: skip


def cleanable_length(data: bytes) -> int:
    """Return how many bytes of a block can be cleaned without cutting a colour code or an escape in two."""
    found = _OPEN_END.search(data, max(len(data) - 64, 0))
    return found.start() if found else len(data)


def clean(data: bytes) -> bytes:
    """Remove NULs and colour codes, and decode escapes. Each test for a byte is fast, so clean text costs little."""
    if b"\0" in data:
        data = data.replace(b"\0", b"")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    if b"\\" in data and not _DRIVE.search(data, 0, 65_536):
        for escape, meaning in _ESCAPES.items():
            data = data.replace(escape, meaning)
    return _COLOUR.sub(b"", data) if b"\x1b" in data else data
