"""The thresholds below which a rank's space or limits are reported."""

from functools import cache

from msgspec import Struct

from rankdoctor.data import load


class Threshold(Struct, frozen=True, forbid_unknown_fields=True):
    least: int
    source: str


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    shared_memory_per_rank: Threshold
    memlock: Threshold
    open_files: Threshold
    disk: Threshold


@cache
def limits() -> Limits:
    return load("limits", Limits)
