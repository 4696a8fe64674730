"""The layouts with which the probe reads torch's flight recorder from a live process."""

from typing import Any

import msgspec
from msgspec import Struct

from rankdoctor.data import load


class Backend(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    library: str
    symbol: str
    source: str


class RecorderOffsets(Struct, frozen=True, forbid_unknown_fields=True):
    entries: int
    max_entries: int
    next: int
    id: int
    group_ranks: int


class EntryOffsets(Struct, frozen=True, forbid_unknown_fields=True):
    size: int
    group_id: int
    group_description: int
    group_name: int
    collective_seq_id: int
    p2p_seq_id: int
    profiling_name: int
    time_created: int
    is_p2p: int
    input_dims: int
    input_dtypes: int
    sizes: int
    retired: int


class Layout(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    recorder: RecorderOffsets
    entry: EntryOffsets


class FlightRecorder(Struct, frozen=True, forbid_unknown_fields=True):
    dtypes: list[str]
    backends: list[Backend]
    layouts: list[Layout]


def layouts() -> dict[str, Any]:
    """Return the data as plain JSON, to be sent to the probe."""
    return dict(msgspec.to_builtins(load("flight_recorder", FlightRecorder)))
