"""Keeps what the analysis needs of one dump, so that a set of dumps takes little more memory than its largest file."""

import functools
import json
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from rankdoctor.logs.dumps.formats import RECENT, DamagedDump
from rankdoctor.model.live import Collective, CollectiveLog, Frame, ProcessGroup, Stack

MOST_RANKS = 1 << 20
_Members = Annotated[tuple[Annotated[int, Meta(ge=0, lt=MOST_RANKS)], ...], Meta(max_length=MOST_RANKS)]
_Shape = Annotated[tuple[int, ...], Meta(max_length=64)]


class _Frame(Struct, frozen=True, gc=False):
    name: str
    filename: str | None = None
    line: int | None = None


class _Entry(Struct, gc=False):
    record_id: int
    process_group: tuple[str, str]
    collective_seq_id: int
    profiling_name: str
    retired: bool
    state: str = ""
    p2p_seq_id: int = 0
    is_p2p: bool = False
    input_sizes: Annotated[tuple[_Shape, ...], Meta(max_length=4096)] = ()
    input_dtypes: tuple[str, ...] = ()
    time_created_ns: int | None = None
    time_discovered_started_ns: int | None = None
    time_discovered_completed_ns: int | None = None
    frames: Annotated[tuple[_Frame, ...], Meta(max_length=4096)] = ()


class _Group(Struct, gc=False):
    ranks: str | _Members
    desc: str = ""


class _Dump(Struct):
    pg_config: dict[str, _Group] = {}
    entries: list[Any] = []


class Summary(Struct, frozen=True):
    logs: tuple[CollectiveLog, ...]
    groups: tuple[ProcessGroup, ...]
    """Those whose members the dump lists."""
    least_size: int
    """The job had at least this many ranks."""


class Summarizer:
    """Summarises the dumps of one job. Equal stacks, shapes and lists of members are stored once."""

    def __init__(self) -> None:
        self.stacks: list[Stack] = []
        self._stack_indexes: dict[tuple[_Frame, ...], int] = {}
        self._shared: dict[Any, Any] = {}
        self._members = functools.cache(_parse_members)

    def summarize(self, content: object) -> Summary:
        """Return the latest entries of a decoded dump, and each group's newest and oldest unfinished."""
        try:
            dump = msgspec.convert(content, _Dump)
            entries = msgspec.convert(_select(dump.entries), list[_Entry], strict=False)
            groups = {name: self._group(name, group) for name, group in dump.pg_config.items()}
        except KeyError as error:
            raise DamagedDump(f"has an entry without {error}: it is damaged, or from torch 2.3 or older") from None
        except (ValueError, TypeError, IndexError, AttributeError, RecursionError) as error:
            raise DamagedDump(f"does not have the layout of a flight-recorder dump: {error}") from None
        least_size = max((max(group.members) + 1 for group in groups.values() if group.members), default=0)
        # gloo files every group under the name "" with ranks counted from 0, which says nothing about any of them.
        groups.pop("", None)
        by_backend: dict[str, list[_Entry]] = {}
        for entry in entries:
            by_backend.setdefault(entry.profiling_name.partition(":")[0], []).append(entry)
        logs = [self._log(backend, chosen, groups) for backend, chosen in by_backend.items()]
        if not logs:
            logs = [CollectiveLog("", 0, tuple(groups.values()))]
        return Summary(tuple(logs), tuple(groups.values()), least_size)

    def _group(self, name: str, group: _Group) -> ProcessGroup:
        return ProcessGroup(name, group.desc, self._members(group.ranks) or None)

    def _log(self, backend: str, entries: list[_Entry], listed: dict[str, ProcessGroup]) -> CollectiveLog:
        groups = {name: ProcessGroup(name, text) for name, text in (entry.process_group for entry in entries)}
        collectives = tuple(map(self._collective, entries))
        return CollectiveLog(backend, entries[-1].record_id + 1, tuple((groups | listed).values()), collectives)

    def _collective(self, entry: _Entry) -> Collective:
        share = self._shared.setdefault
        return Collective(
            record_id=entry.record_id,
            group=share(entry.process_group[0], entry.process_group[0]),
            collective_seq_id=entry.collective_seq_id,
            operation=share(entry.profiling_name, entry.profiling_name),
            retired=entry.retired or entry.state == "completed",
            p2p_seq_id=entry.p2p_seq_id,
            is_p2p=entry.is_p2p,
            input_sizes=share(entry.input_sizes, entry.input_sizes),
            input_dtypes=share(entry.input_dtypes, entry.input_dtypes),
            time_created_ns=entry.time_created_ns,
            # The JSON form has 0 for a time that is not known.
            time_started_ns=entry.time_discovered_started_ns or None,
            time_completed_ns=entry.time_discovered_completed_ns or None,
            stack=self._stack_index(entry.frames),
        )

    def _stack_index(self, frames: tuple[_Frame, ...]) -> int | None:
        if not frames:
            return None
        index = self._stack_indexes.setdefault(frames, len(self.stacks))
        if index == len(self.stacks):
            self.stacks.append(tuple(Frame(frame.name, frame.filename, frame.line or None) for frame in frames))
        return index


def _parse_members(ranks: str | tuple[int, ...]) -> tuple[int, ...]:
    if isinstance(ranks, str):
        members: tuple[int, ...] = msgspec.convert(json.loads(ranks), _Members)
        return members
    return ranks


def _select(entries: list[Any]) -> list[Any]:
    """Choose entries as the reader of a live recorder does. Sends and receives count apart from collectives."""
    newest = {(entry["process_group"][0], entry.get("is_p2p")): index for index, entry in enumerate(entries)}
    oldest_unfinished: dict[object, int] = {}
    for index, entry in enumerate(entries):
        if not entry["retired"] and entry.get("state") != "completed":
            oldest_unfinished.setdefault((entry["process_group"][0], entry.get("is_p2p")), index)
    chosen = {*newest.values(), *oldest_unfinished.values(), *range(len(entries))[-RECENT:]}
    return [entries[index] for index in sorted(chosen)]
