"""The options of other MPIs that a launcher is known to reject, and its own equivalents."""

from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from rankdoctor.data import load
from rankdoctor.launch.grammar import Given, Grammar, Option, grammar
from rankdoctor.text.words import Argv


class Flag(Option, frozen=True, forbid_unknown_fields=True):
    instead: tuple[str, ...] | None = None
    each: bool = False
    """Whether its value is a list, for each entry of which `instead` is repeated."""


class Foreign(Struct, frozen=True, forbid_unknown_fields=True):
    kinds: tuple[str, ...]
    owner: str
    flags: tuple[Flag, ...]


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    launchers: tuple[Foreign, ...]


@cache
def foreign_to(kind: str) -> Foreign:
    """Return the options that this kind of launcher rejects, and the MPI that they belong to."""
    return next(each for each in load("mpi_flags", _Table).launchers if kind in each.kinds)


@cache
def with_foreign(kind: str) -> Grammar:
    """Return the launcher's grammar with those options marked as refused, so that no value passes for the program."""
    own = grammar(kind)
    return replace(own, options=(*own.options, *(replace(flag, probe="refuse") for flag in foreign_to(kind).flags)))


def native_equivalent(given: Given) -> Argv | None:
    """Return this launcher's equivalent of an option, or None if it has none."""
    flag = given.option
    if not isinstance(flag, Flag):
        return given.words
    if flag.instead is None:
        return None
    value = "=".join(given.values)
    name, equals, setting = value.partition("=")
    if "{setting}" in flag.instead and not equals:
        return []  # Hydra forwards every variable by default.
    values = value.split(",") if flag.each else [value]
    return [word.format(value=each, name=name, setting=setting) for each in values for word in flag.instead]
