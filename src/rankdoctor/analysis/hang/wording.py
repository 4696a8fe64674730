"""Small pieces of the sentences in a diagnosis."""

import os
from collections.abc import Iterable

from rankdoctor.model.live import Frame
from rankdoctor.render.hosts import name_ranks


def say(numbers: Iterable[int | None], predicate: str) -> str:
    """Put ranks before a predicate that is written for one rank: `is stopped` gives `ranks 0-1 are stopped`."""
    numbers = set(numbers)
    if len(numbers) > 1:
        verb, space, rest = predicate.partition(" ")
        verb = {"is": "are", "has": "have", "was": "were"}.get(verb, verb.removesuffix("s"))
        predicate = verb + space + rest.replace(" its ", " their ").replace("its ", "their ", rest.startswith("its "))
    return f"{name_ranks(numbers)} {predicate}"


def name_place(frame: Frame | None) -> str:
    """Return ` at train.py:45 in main`, to be appended to a clause, or nothing if the place is unknown."""
    if frame is None:
        return ""
    if frame.path and frame.line:
        return f" at {os.path.basename(frame.path)}:{frame.line} in `{frame.function}`"
    return f" in `{frame.function}`"
