"""The types that the tables in `data/launchers` give to options' values."""

import re
from functools import cache

from msgspec import Struct

from rankdoctor.data import load


class OptionType(Struct, frozen=True, forbid_unknown_fields=True):
    pattern: str
    wanted: str
    """The valid values, in words that follow "give it"."""
    range: str = ""
    """The character between a minimum and a maximum, if the value may be a range."""

    def accepts(self, value: str) -> bool:
        """Return whether a launcher accepts the value."""
        ends = re.fullmatch(rf"(\d{{1,9}}){self.range}(\d{{1,9}})", value) if self.range else None
        return bool(re.fullmatch(self.pattern, value, re.S)) and not (ends and int(ends[1]) > int(ends[2]))


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    types: dict[str, OptionType]


@cache
def option_types() -> dict[str, OptionType]:
    return load("option_types", _Table).types
