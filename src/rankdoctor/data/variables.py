"""Which variables may be stored and shared, and which of those are compared between runs."""

import re
from fnmatch import translate
from functools import cache

from msgspec import Struct

from rankdoctor.data import load


class _Lists(Struct, forbid_unknown_fields=True):
    source: str
    settings: list[str]
    context: list[str]
    volatile: list[str]
    never: list[str]


@cache
def is_allowed(name: str) -> bool:
    return (_is_in("settings", name) or _is_in("context", name)) and not _is_in("never", name)


@cache
def is_compared(name: str) -> bool:
    return _is_in("settings", name) and not _is_in("volatile", name)


def _is_in(which: str, name: str) -> bool:
    return _patterns()[which].match(name) is not None


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    lists = load("variables", _Lists)
    names = ("settings", "context", "volatile", "never")
    return {name: re.compile("|".join(map(translate, getattr(lists, name)))) for name in names}
