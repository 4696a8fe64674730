"""What a job has at run time that neither its image nor its own files show."""

from functools import cache

from msgspec import Struct

from rankdoctor.data import load


class Driver(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    names: tuple[str, ...]
    directories: tuple[str, ...]


class Packages(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    leave_ranks_alone: frozenset[str]


class Interpreter(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    compiled: frozenset[str]


class RuntimeProvided(Struct, frozen=True, forbid_unknown_fields=True):
    driver: Driver
    packages: Packages
    interpreter: Interpreter


@cache
def runtime_provided() -> RuntimeProvided:
    return load("runtime_provided", RuntimeProvided)
