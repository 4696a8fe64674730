"""Counts of nodes, ranks, slots and GPUs, as options and variables write them."""

import re

_DIGITS = re.compile("[0-9]{1,9}")


def parse_count(text: object) -> int | None:
    """Return the whole number that `text` is, or None if it is anything else or too large for a launcher.

    Zero is a count. Where a launcher reads 0 as "use the default", the caller says so.
    """
    return int(str(text)) if _DIGITS.fullmatch(str(text)) else None


def leading_count(text: str | None) -> int:
    """Return the leading integer (`2-4` gives 2), or 0."""
    found = _DIGITS.match(text or "")
    return int(found[0]) if found else 0


def divide_up(total: int, parts: int) -> int:
    """Return the size of the largest part when `total` is divided as evenly as possible."""
    return -(-total // parts)
