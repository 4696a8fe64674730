"""The families of libraries whose versions do not stand in for each other."""

from functools import cache

from msgspec import Struct

from rankdoctor.data import load


class Runtime(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    source: str
    stems: str
    """Its libraries' names between `lib` and `.so`, with spaces between."""
    get: str
    """Where to get it without root."""
    sonames: dict[str, str] = {}
    """The make that a soname stands for, where it is not plain."""


@cache
def runtimes() -> list[Runtime]:
    return load("runtimes", dict[str, list[Runtime]])["runtime"]


def runtime_of(library: str) -> Runtime | None:
    stem = library.removeprefix("lib").partition(".so")[0]
    return next((each for each in runtimes() if stem in each.stems.split()), None)
