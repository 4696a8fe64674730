"""Recognises a job's progress: a series of lines that count steps, fill a table or a bar, or serve requests."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rankdoctor.logs.speakers import time_of
from rankdoctor.logs.window import Window

REACH = 16_384
COUNTER = re.compile(
    rb"(?:[Ss]tep|STEP(?=\W+\d+\s)|[Ee]poch|[Ii]ter(?:ation)?|[Ll]oss|[Bb]atch|[Cc]ycle|[Ee]pisode|Time =|DAV|RMM)"
    rb"(?P<value>['\"]?[ :=\[#(]{1,12}\d[^\n\r]*)"
    rb"|\|(?P<bar> *[\d.]+[kMG]?/[\d.]+[kMG]?) \[\d"
    rb"| of \d+ (?:done|complete|finished)(?P<share>)"
    rb"|POST /\S* HTTP/[\d.]+\" 2(?P<served>)|Decode batch(?P<decoded>)"
    rb"|\n *(?P<row>\d+)(?: +-?\d[\d.]*(?:[eE][+-]\d+)?){3,} *(?=\n)"
)
_MIN_VALUES = 3
_MAX_LINES = 60
_TIMED_LINES = 8
_STRIDE = 2048
_WORD = re.compile(rb"[A-Za-z_]*\Z")
_NOT_WORK = re.compile(rb"File |Error|[Rr]etry|srun: |slurmstepd")


class Step(NamedTuple):
    """The state of a series, once it is long enough to count."""

    tag: str
    """This identifies the process. The empty tag means any process."""
    start: int
    """This is the offset of the first of its last three lines."""
    end: int
    is_live: bool
    """It is a progress bar or has times, so it was not held in a buffer as the output of `print` is."""


def continues(window: Window, at: int, tag: str) -> bool:
    """Return whether the process with this tag (any process, if it is empty) reports progress soon after `at`."""
    return any(each.tag == tag for each in find_series(window, at, at + REACH, tag, by_process=bool(tag)))


def find_last(window: Window, low: int, high: int, by_process: bool) -> dict[str, Step]:
    """Return the last progress in this range, by tag."""
    end, length = high, _STRIDE
    while end > low:
        start = max(end - length, low)
        if found := {each.tag: each for each in find_series(window, start, end, "", by_process, from_end=True)}:
            return found
        if start == low:
            break
        length *= 8
    return {}


def times_before(window: Window, at: int) -> tuple[tuple[int, int, str], ...]:
    """Return the times on the progress lines up to the one at `at`."""
    counters = [*COUNTER.finditer(window.data, max(at - 2 * _STRIDE, 0), window.bounds(at)[1])][-_TIMED_LINES:]
    starts = dict.fromkeys(window.data.rfind(b"\n", max(each.end() - REACH, 0), each.end()) + 1 for each in counters)
    lines = (window.data[start : start + 160].partition(b"\n")[0] for start in starts)
    return tuple(filter(None, (time_of(line.decode(errors="replace")) for line in lines)))


def find_series(
    window: Window, low: int, high: int, only: str = "", by_process: bool = False, from_end: bool = False
) -> Iterator[Step]:
    """Yield a step for each line in this range that continues a series.

    A list of settings also has `epoch: 3` and `save_step: 500`, but never one name with three values.
    """
    values: dict[tuple[str, bytes], dict[object, int]] = defaultdict(dict)
    wanted, data, left = only.encode(), window.data, _MAX_LINES
    counters = COUNTER.finditer(data, low, high)
    for found in [*counters][-(_MAX_LINES if by_process else _MAX_LINES // 4) :] if from_end else counters:
        kind = found.lastgroup or ""
        at = found.start(kind)
        floor = max(at - REACH, 0)
        before = data[data.rfind(b"\n", floor, at) + 1 or floor : at]
        if wanted not in before or _NOT_WORK.search(before[-300:] + found[0]):
            continue
        word = _WORD.search(before[-40:]) if kind == "value" else None
        value = found[kind] or at
        for tag in {"", window.line(*window.bounds(at)).tag} if by_process else ("",):
            seen = values[tag, word[0] if word else kind.encode()]
            seen.pop(value, None)
            seen[value] = at
            if len(seen) >= _MIN_VALUES:
                is_live = kind == "bar" or time_of(before[:160].decode(errors="replace")) is not None
                yield Step(tag, [*seen.values()][-_MIN_VALUES], at, is_live)
        if not (left := left - 1):
            return
