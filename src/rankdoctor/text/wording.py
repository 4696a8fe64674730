"""Small pieces of English that messages share: plurals, lists and shortened text."""

from collections.abc import Iterable


def plural(count: int, noun: str) -> str:
    """Return the noun with an `s`, unless the count is 1."""
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """Return the count and its noun, as in `1 GPU` or `2 GPUs`."""
    return f"{count} {plural(count, noun)}"


def brief(text: str, width: int = 60) -> str:
    """Return the text on one line, cut to `width` characters."""
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 3] + "..."


def listed(names: Iterable[str], most: int = 5, last: str = "and") -> str:
    """Return the names in backticks, as in "`a`, `b` and `c`". Any beyond `most` are only counted."""
    quoted = [f"`{name}`" for name in dict.fromkeys(names)]
    if len(quoted) > most:
        quoted[most - 1 :] = [f"{len(quoted) - most + 1} more"]
    return f" {last} ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def name_duration(seconds: float) -> str:
    """Return `3 seconds`, `14 minutes` or the like."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length)} {unit}"
    return "1 second" if seconds < 1.5 else f"{round(seconds)} seconds"
