"""Finds a loss that became NaN and stayed so."""

import re
from typing import NamedTuple

from rankdoctor.logs.window import Window

_LOSS = re.compile(rb"[Ll]oss['\"]?[ :=|]{1,6}(?:tensor\()?(?:(?P<nan>[+-]?(?:nan|NaN|NAN))\b|-?\d)")
_QUALIFIER = re.compile(rb"[A-Za-z_/]*\Z")
_NOT_TRAINING = re.compile(rb"(?i)val|test|best")
_SAMPLE = 16_384
_MIN_LINES = 3


class Losses(NamedTuple):
    """How the losses in a range end. `first_nan` is None if the last one is a number."""

    first_nan: int | None
    follows_number: bool = False


def read_losses(window: Window, low: int, high: int, was_nan: bool) -> Losses | None:
    """Return how the training losses in this range end, or None if that adds nothing to what is known."""
    data, sampled = window.data, max(high - _SAMPLE, low)
    if not was_nan and all(data.find(word, sampled, high) < 0 for word in (b"nan", b"NaN", b"NAN")):
        return None
    run, follows_number = _last_run(data, sampled, high)
    if not run:
        return Losses(None) if follows_number else None
    if not follows_number and not was_nan:
        run, follows_number = _last_run(data, low, high)
    if len(run) < _MIN_LINES:
        return Losses(None) if follows_number else None
    return Losses(run[0], follows_number)


def _last_run(data: bytes, low: int, high: int) -> tuple[list[int], bool]:
    """Return the offsets of the NaNs that end the range, and whether a number precedes them.

    A program may report several losses. The one that counts is the first on its line.
    """
    run: list[int] = []
    has_number, line_end = False, -1
    for found in _LOSS.finditer(data, low, high):
        at = found.start()
        qualifier = _QUALIFIER.search(data, max(at - 20, 0), at)
        if at < line_end or (qualifier and _NOT_TRAINING.search(qualifier[0])):
            continue
        ends = (data.find(each, at, at + 400) for each in (b"\n", b"\r"))
        line_end = min((end for end in ends if end >= 0), default=at)
        if found["nan"]:
            run.append(at)
        else:
            run, has_number = [], True
    return run, has_number
