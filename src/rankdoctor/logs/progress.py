"""Recognises a job's progress, which is a series of similar lines that report steps, epochs or losses."""

import re
from collections import defaultdict
from collections.abc import Iterator

from rankdoctor.logs.window import Window

REACH = 16_384
COUNTER = re.compile(rb"(?:[Ss]tep|[Ee]poch|[Ii]ter(?:ation)?|[Ll]oss)(?P<value>['\"]?[ :=\[]{1,4}\d[^\n\r]*)")
_MIN_VALUES = 3
_MAX_LINES = 60
_WORD = re.compile(rb"[A-Za-z_]*\Z")


def continues(window: Window, at: int, tag: str) -> bool:
    """Return whether the process with this tag (any process, if it is empty) reports progress soon after `at`."""
    return any(each == tag for each, _ in find_series(window, at, at + REACH, tag))


def find_series(window: Window, low: int, high: int, only: str = "") -> Iterator[tuple[str, int]]:
    """Yield each tag that shows progress in this range, with the offset where it starts.

    The empty tag means any process.

    A list of settings also has `epoch: 3` and `save_step: 500`, but never one name with three values.
    """
    values: dict[tuple[str, bytes], dict[bytes, int]] = defaultdict(dict)
    wanted, left = only.encode(), _MAX_LINES
    for found in COUNTER.finditer(window.data, low, high):
        at = found.start("value")
        before = window.data[window.data.rfind(b"\n", max(at - REACH, 0), at) + 1 or max(at - REACH, 0) : at]
        if wanted not in before or any(word in before or word in found[0] for word in (b"File ", b"Error")):
            continue
        name = _WORD.search(before[-40:])
        for tag in {"", window.line(*window.bounds(at)).tag}:
            seen = values[tag, name[0] if name else b""]
            seen.pop(found["value"], None)
            seen[found["value"]] = at
            if len(seen) >= _MIN_VALUES:
                yield tag, [*seen.values()][-_MIN_VALUES]
        if not (left := left - 1):
            return
