"""The differences between MPI builds that break a launch, and the versions that are only suspected of it."""

from functools import cache
from typing import Literal

from msgspec import Struct

from rankdoctor.data import load

Trait = Literal["vendor", "series", "version", "zlib", "hwloc", "pmix"]


class Skew(Struct, frozen=True, forbid_unknown_fields=True):
    trait: Trait
    why: str
    source: str
    vendor: str | None = None
    says: str | None = None


class Suspect(Struct, frozen=True, forbid_unknown_fields=True):
    hwloc: str
    file: str
    series: tuple[str, ...]
    """These are major versions of Open MPI."""
    source: str


class Faults(Struct, frozen=True, forbid_unknown_fields=True):
    skew: tuple[Skew, ...]
    suspect: tuple[Suspect, ...]


@cache
def faults() -> Faults:
    return load("mpi_faults", Faults)
