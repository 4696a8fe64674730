"""Searches a job's own files for words. In a compiled program, that includes the names of the functions it imports."""

import re
from typing import Dict, List

from . import Json
from .context import Context, Inconclusive

_LARGEST = 32 << 20


def find(context: Context, paths: List[str], patterns: List[List[str]]) -> Dict[str, Json]:
    """Return the `Place` of the first match of each named pattern. Its text is the match alone."""
    found: Dict[str, Json] = {}
    for path in paths:
        try:
            with context.fs.open(path) as file:
                data = file.read(_LARGEST)
        except OSError as error:
            raise Inconclusive("{} cannot be read: {}".format(path, error.strerror)) from None
        if len(data) == _LARGEST or context.seconds < 0:
            raise Inconclusive("{} is too large to search".format(path))
        if data.startswith(b"\x7fELF"):
            data = b"\n".join(re.findall(rb"[ -~]{4,}(?=\0)", data))
        else:
            data = re.sub(rb"(?m)^[ \t]*#.*", b"", data)
        for name, pattern in patterns:
            match = None if name in found else re.search(pattern.encode(), data)
            if match:
                line = data.count(b"\n", 0, match.start()) + 1
                found[name] = {"path": path, "line": line, "text": match.group().decode(errors="replace")}
    return found
