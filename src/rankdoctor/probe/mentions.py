"""Searches a job's own files for words. In a compiled program, that includes the names of the functions it imports."""

import re
from typing import Dict, List

from . import Json
from .context import Context, Inconclusive

_LARGEST = 16 << 20


def find(context: Context, paths: List[str], patterns: List[List[str]]) -> Dict[str, List[Json]]:
    """Return a `Place` for each distinct match of each named pattern. Its text is the match alone."""
    found: Dict[str, Dict[bytes, Json]] = {name: {} for name, _ in patterns}
    for path in paths:
        data = _text_of(context, path)
        for name, pattern in patterns:
            for match in re.finditer(pattern.encode(), data):
                if match.group() not in found[name]:
                    line = data.count(b"\n", 0, match.start()) + 1
                    text = match.group().decode(errors="replace").strip()
                    found[name][match.group()] = {"path": path, "line": line, "text": text}
    return {name: list(places.values()) for name, places in found.items() if places}


def _text_of(context: Context, path: str) -> bytes:
    """Return a program's strings, one on each line, or a script without its comment lines."""
    try:
        with context.fs.open(path) as file:
            data = file.read(_LARGEST)
    except OSError as error:
        raise Inconclusive("{} cannot be read: {}".format(path, error.strerror)) from None
    if len(data) == _LARGEST or context.seconds < 0:
        raise Inconclusive("{} is too large to search".format(path))
    if data.startswith(b"\x7fELF"):
        return b"\n".join(re.findall(rb"[ -~]{4,}", data))
    return re.sub(rb"(?m)^[ \t]*#.*", b"", data)
