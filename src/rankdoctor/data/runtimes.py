"""The families of libraries whose versions are not interchangeable."""

from functools import cache

from msgspec import Struct

from rankdoctor.data import load


class Runtime(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    source: str
    stems: str
    """These are the libraries' names between `lib` and `.so`, separated by spaces."""
    get: str
    """This says where to get the runtime without root."""
    sonames: dict[str, str] = {}
    """This gives the implementation that a soname belongs to, where that is not obvious."""


@cache
def runtimes() -> list[Runtime]:
    return load("runtimes", dict[str, list[Runtime]])["runtime"]


def runtime_of(library: str) -> Runtime | None:
    stem = library.removeprefix("lib").partition(".so")[0]
    return next((each for each in runtimes() if stem in each.stems.split()), None)
