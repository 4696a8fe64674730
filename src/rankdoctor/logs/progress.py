"""Recognises a job's progress: a series of lines that count steps, fill a table or a bar, or serve requests."""

import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rankdoctor.logs.speakers import time_of
from rankdoctor.logs.window import Window

REACH = 16_384
_COUNTED = (
    *("Step", "step", r"STEP(?=\W+\d+\s)", "Epoch", "epoch", "Iter(?:ation)?", "iter(?:ation)?", "Loss", "loss"),
    *("Batch", "batch", "Cycle", "cycle", "Episode", "episode", "Time =", "DAV", "RMM"),
)
# `re` is three times as fast if every alternative starts with a literal character.
COUNTER = re.compile(
    "|".join(rf"{name}(['\"]?[ :=\[#(]{{1,12}}\d[^\n\r]*)" for name in _COUNTED).encode()
    + rb"|\|(?P<bar> *[\d.]+[kMG]?/[\d.]+[kMG]?) \[\d"
    rb"| of \d+ (?:done|complete|finished)(?P<share>)"
    rb"|POST /\S* HTTP/[\d.]+\" 2(?P<served>)|Decode batch(?P<decoded>)"
    rb"|\n *(?P<row>\d+)(?: +-?\d[\d.]*(?:[eE][+-]\d+)?){3,} *(?=\n)"
)
_MIN_VALUES = 3
_MAX_LINES = 60
_TIMED_LINES = 8
_STRIDE = 512
_LETTERS = f"{string.ascii_letters}_".encode()
_NOT_WORK = re.compile(rb"File |Error|[Rr]etry|srun: |slurmstepd")


class Step(NamedTuple):
    """The state of a series, once it is long enough to count."""

    tag: str
    """This identifies the process. The empty tag means any process."""
    start: int
    """This is the offset of the first of its last three lines."""
    end: int
    is_bar: bool
    is_live: bool = False
    """It is a bar or has times, so it was not held in a buffer as the output of `print` is. `find_last` sets this."""


def continues(window: Window, at: int, tag: str) -> bool:
    """Return whether the process with this tag (any process, if it is empty) reports progress soon after `at`."""
    if at + 1 >= len(window.data):
        return False
    return any(each.tag == tag for each in find_series(window, at, at + REACH, tag, by_process=bool(tag)))


def find_last(window: Window, low: int, high: int, by_process: bool = False) -> dict[str, Step]:
    """Return the last progress in this range, by tag. It looks further back only if it has to."""
    length = _STRIDE * (16 if by_process else 1)
    while True:
        start = max(high - length, low)
        counters = [*COUNTER.finditer(window.data, start, high)][-_MAX_LINES:]
        # The last few lines usually are a series, and then no earlier line can change the answer.
        found = {} if by_process else _last_steps(window, counters[-_MIN_VALUES:], by_process)
        if not found and len(counters) >= _MIN_VALUES:
            found = _last_steps(window, counters, by_process)
        if found or start == low:
            break
        length *= 4
    return {tag: step._replace(is_live=step.is_bar or _is_timed(window, step.end)) for tag, step in found.items()}


def _last_steps(window: Window, counters: list[re.Match[bytes]], by_process: bool) -> dict[str, Step]:
    return {each.tag: each for each in _series(window, counters, "", by_process)}


def _is_timed(window: Window, at: int) -> bool:
    return time_of(_before(window.data, at)[:160].decode(errors="replace")) is not None


def times_in(text: bytes) -> list[tuple[int, int, str]]:
    """Return the times on the last lines of a text that report progress."""
    lines = [line for line in text.split(b"\n")[1:] if COUNTER.search(line)][-_TIMED_LINES:]
    return [*filter(None, (time_of(line[:160].decode(errors="replace")) for line in lines))]


def find_series(window: Window, low: int, high: int, only: str = "", by_process: bool = False) -> Iterator[Step]:
    """Yield a step for each line in this range that continues a series. With `only`, lines need that tag."""
    return _series(window, COUNTER.finditer(window.data, low, high), only, by_process)


def _series(window: Window, counters: Iterable[re.Match[bytes]], only: str, by_process: bool) -> Iterator[Step]:
    """Yield the steps of these counters.

    A list of settings also has `epoch: 3` and `save_step: 500`, but never one name with three values.
    """
    values: dict[tuple[str, bytes], dict[object, int]] = defaultdict(dict)
    wanted, left = only.encode(), _MAX_LINES
    for found in counters:
        kind, group = found.lastgroup, found.lastindex or 0
        at = found.start(group)
        before = _before(window.data, at)
        if wanted not in before or _NOT_WORK.search(before[-300:] + found[0]):
            continue
        name = kind.encode() if kind else before[len(before.rstrip(_LETTERS)) :]
        value = found[group] or at
        for tag in {"", window.line(*window.bounds(at)).tag} if by_process else ("",):
            seen = values[tag, name]
            seen.pop(value, None)
            seen[value] = at
            if len(seen) >= _MIN_VALUES:
                yield Step(tag, [*seen.values()][-_MIN_VALUES], at, kind == "bar")
        if not (left := left - 1):
            return


def _before(data: bytes, at: int) -> bytes:
    """Return the part of its line that precedes an offset."""
    floor = max(at - REACH, 0)
    return data[data.rfind(b"\n", floor, at) + 1 or floor : at]
