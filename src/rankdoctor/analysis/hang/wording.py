"""Small pieces of the sentences in a diagnosis."""

import os
from collections.abc import Iterable

from rankdoctor.model.live import Frame
from rankdoctor.render.hosts import ranges

_MOST_RANGES = 8


def name_ranks(numbers: Iterable[int | None]) -> str:
    """Return `rank 2` or `ranks 0-1,3`, cut short where the list is long."""
    known = {number for number in numbers if number is not None}
    if not known:
        return "the program"
    parts = ranges(known).split(",")
    if len(parts) > _MOST_RANGES:
        return f"{len(known)} ranks ({','.join(parts[:_MOST_RANGES])},...)"
    return f"{'rank' if len(known) == 1 else 'ranks'} {','.join(parts)}"


def say(numbers: Iterable[int | None], predicate: str) -> str:
    """Put ranks before a predicate that is written for one rank: `is stopped` gives `ranks 0-1 are stopped`."""
    numbers = set(numbers)
    if len(numbers) > 1:
        verb, space, rest = predicate.partition(" ")
        verb = {"is": "are", "has": "have", "was": "were"}.get(verb, verb.removesuffix("s"))
        predicate = verb + space + rest.replace(" its ", " their ").replace("its ", "their ", rest.startswith("its "))
    return f"{name_ranks(numbers)} {predicate}"


def name_duration(seconds: float) -> str:
    """Return `3 seconds`, `14 minutes` or the like."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length)} {unit}"
    return "1 second" if seconds < 1.5 else f"{round(seconds)} seconds"


def name_place(frame: Frame | None) -> str:
    """Return ` at train.py:45 in main`, to be appended to a clause, or nothing if the place is unknown."""
    if frame is None:
        return ""
    if frame.path and frame.line:
        return f" at {os.path.basename(frame.path)}:{frame.line} in `{frame.function}`"
    return f" in `{frame.function}`"
