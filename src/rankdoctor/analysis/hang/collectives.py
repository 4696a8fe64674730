"""Works out who waits for whom from torch's flight recorder, and from NCCL's RAS counts.

Under NCCL the CPU runs ahead, and a rank has many unfinished entries. Its GPU is at the oldest of them, the *head*,
and has not reached the others. Under gloo a rank takes part in every collective that it has recorded.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from rankdoctor.analysis.hang.places import Places
from rankdoctor.analysis.hang.ranks import RankView
from rankdoctor.model.live import Collective, CollectiveLog, JobSample, ProcessGroup

_PEER = re.compile(r"(?:send|recv) \d+(?:->|<-)(\d+)")
_EQUAL_INPUTS = re.compile(r"all_?reduce|broadcast|reduce|_all_gather_base|_reduce_scatter_base")
_NEEDS_EVERYONE = re.compile(r"_?(all_?reduce|all_?gather|reduce_scatter|barrier)")
_DEFAULT_GROUP = "0"

GroupKey = tuple[str, str]
"""The backend and the group's name."""


def name_operation(entry: Collective) -> str:
    name = entry.operation.partition(":")[2] or entry.operation
    return "barrier" if name == "all_reduce_barrier" else name


@dataclass(eq=False)
class Exchange:
    """One collective, or one message, that some ranks wait in."""

    name: str
    """`collective 17 of the default group`."""
    waiters: list[RankView] = field(default_factory=list)
    absent: set[int] = field(default_factory=set)
    finished: set[int] = field(default_factory=set)
    """The members that are past it, although it needs everyone: its waiters lack nobody."""
    variants: dict[str, list[RankView]] = field(default_factory=dict)
    """Those who called it, by what they called. More than one is a mismatch."""
    size: int = 0
    age: float | None = None
    repeats: int = 0
    """How many of a waiter's latest collectives were the same call, as they are in a training loop."""


@dataclass
class WaitGraph:
    exchanges: list[Exchange] = field(default_factory=list)
    longest_step: float = 0
    """The longest time between two collectives of one waiting rank."""


@dataclass
class _Group:
    description: str = ""
    members: tuple[int, ...] | None = None
    logs: dict[int, CollectiveLog] = field(default_factory=dict)
    entries: dict[int, list[Collective]] = field(default_factory=lambda: defaultdict(list))


def build_graph(views: list[RankView], size: int, places: Places) -> WaitGraph:
    """Find the collectives that ranks wait in, and mark those ranks as waiting."""
    by_number = {view.number: view for view in views if view.number is not None}
    heads = {view: head for view in by_number.values() if (head := _find_head(view))}
    if not heads:
        heads = _find_last_calls(by_number)
    if not heads:
        return WaitGraph()
    groups = _index_groups(by_number, {(backend, entry.group) for backend, entry in heads.values()}, size)
    exchanges: dict[object, Exchange] = {}
    for view, (backend, entry) in heads.items():
        group = groups[backend, entry.group]
        key = view if entry.is_p2p else (backend, entry.group, entry.collective_seq_id)
        if key not in exchanges:
            exchanges[key] = (
                _describe_message(entry, group) if entry.is_p2p else _describe(entry, group, by_number, heads)
            )
        exchange = exchanges[key]
        if entry.retired and len(exchange.variants) < 2:
            continue
        if not exchange.waiters:
            exchange.repeats = _count_repeats(entry, group.entries.get(view.number or 0, []))
        exchange.waiters.append(view)
        view.waits, view.is_presumed = True, False
        view.collective = name_operation(entry) + ("" if entry.is_p2p else f" #{entry.collective_seq_id}")
        if entry.stack is not None and view.place is None:
            view.place = places.at(entry.stack)
        if entry.time_created_ns and not view.is_dump:
            age = view.host.started + view.host.seconds - entry.time_created_ns / 1e9
            exchange.age = max(age, exchange.age or 0)
    return WaitGraph([each for each in exchanges.values() if each.waiters], _find_longest_step(next(iter(heads))))


def _count_repeats(head: Collective, entries: list[Collective]) -> int:
    return sum(
        each.retired and (each.operation, each.input_sizes) == (head.operation, head.input_sizes) for each in entries
    )


def _find_head(view: RankView) -> tuple[str, Collective] | None:
    """Return the entry that it waits in. A rank that has started one and gone on to something else does not wait."""
    if view.advanced or view.condition.state in ("stopped", "exited"):
        return None
    unfinished = [(log.backend, each) for log in view.process.collectives for each in log.entries if not each.retired]
    if not unfinished:
        return None
    backend, entry = min(unfinished, key=lambda each: (each[0] != "gloo", each[1].record_id))
    spins_for_gpu = backend != "gloo" and view.condition.state == "working" and len(view.samples) <= 1
    if view.is_dump or view.waits or view.sleeps_on_futex or spins_for_gpu:
        return backend, entry
    return None


def _find_last_calls(by_number: dict[int, RankView]) -> dict[RankView, tuple[str, Collective]]:
    """Return each dump's last entry. A collective that has failed is retired, but may still show a mismatch."""
    logs = [(view, log) for view in by_number.values() if view.is_dump for log in view.process.collectives]
    return {view: (log.backend, log.entries[-1]) for view, log in logs if log.entries}


def _index_groups(by_number: dict[int, RankView], wanted: set[GroupKey], size: int) -> dict[GroupKey, _Group]:
    groups = {key: _Group() for key in wanted}
    for number, view in by_number.items():
        for log in view.process.collectives:
            for known in log.groups:
                if group := groups.get((log.backend, known.name)):
                    _add_member(group, known, number, log)
            for entry in log.entries:
                if group := groups.get((log.backend, entry.group)):
                    group.logs[number] = log
                    if not entry.is_p2p:
                        group.entries[number].append(entry)
    for (_, name), group in groups.items():
        if name == _DEFAULT_GROUP and group.members is None:
            group.members = tuple(range(size))
    return groups


def _add_member(group: _Group, known: ProcessGroup, number: int, log: CollectiveLog) -> None:
    group.description = group.description or known.description
    group.members = group.members or known.members or None
    group.logs[number] = log


def _name_group(name: str, group: _Group) -> str:
    if name == _DEFAULT_GROUP:
        return "the default group"
    return f"group {name}" + (f" ({group.description})" if group.description not in ("", "undefined") else "")


def _describe_message(entry: Collective, group: _Group) -> Exchange:
    """Describe a send or receive. torch names the peer by its place in the group: `recv 2<-3`."""
    exchange = Exchange(f"the other end of `{name_operation(entry)}` in {_name_group(entry.group, group)}", size=2)
    peer = _PEER.search(entry.operation)
    if peer and group.members and int(peer[1]) < len(group.members):
        exchange.absent.add(group.members[int(peer[1])])
    return exchange


def _describe(
    head: Collective, group: _Group, by_number: dict[int, RankView], heads: dict[RankView, tuple[str, Collective]]
) -> Exchange:
    sequence = head.collective_seq_id
    members = group.members or tuple(group.logs)
    exchange = Exchange(f"collective {sequence} of {_name_group(head.group, group)}", size=len(members))
    calls, never_called = {}, []
    for number in members:
        entries = group.entries.get(number, [])
        entry = next((each for each in entries if each.collective_seq_id == sequence), None)
        if entry:
            calls[by_number[number]] = entry
        if any(each.collective_seq_id <= sequence and not each.retired for each in entries):
            backend, own_head = heads.get(by_number[number], ("", None))
            is_there = own_head and (own_head.group, own_head.collective_seq_id) == (head.group, sequence)
            if own_head is None or (backend != "gloo" and not (is_there and not own_head.is_p2p)):
                exchange.absent.add(number)
        elif any(each.collective_seq_id >= sequence for each in entries):
            exchange.finished.add(number)
        else:
            exchange.absent.add(number)
            never_called.append(number)
    exchange.variants = _tell_apart(calls)
    # A collective that has timed out is retired too: always under gloo, and under NCCL while a member is behind.
    may_have_failed = head.operation.startswith("gloo") or any(number in group.entries for number in never_called)
    if may_have_failed or not _NEEDS_EVERYONE.match(name_operation(head)) or len(exchange.variants) > 1:
        exchange.finished.clear()
    elif exchange.finished:
        exchange.absent.clear()
    return exchange


def _tell_apart(calls: dict[RankView, Collective]) -> dict[str, list[RankView]]:
    """Group the callers of one collective by operation or, where that is the same and needs it, by input."""
    by_call = defaultdict(list)
    for view, entry in calls.items():
        by_call[entry.operation, entry.input_sizes, entry.input_dtypes].append(view)
    operations = {name_operation(calls[views[0]]) for views in by_call.values()}
    variants: dict[str, list[RankView]] = defaultdict(list)
    for (_, sizes, dtypes), views in by_call.items():
        operation = name_operation(calls[views[0]])
        label = f"`{operation}`"
        if len(operations) == 1 and len(by_call) > 1 and _EQUAL_INPUTS.fullmatch(operation):
            label += f" on {_count_elements(sizes)} {'/'.join(sorted(set(dtypes)))} values".replace("  ", " ")
        variants[label] += views
    return variants


def _count_elements(sizes: tuple[tuple[int, ...], ...]) -> int:
    return sum(map(math.prod, sizes))


def _find_longest_step(view: RankView) -> float:
    longest = 0
    for log in view.process.collectives:
        for earlier, later in pairwise(log.entries):
            if later.record_id == earlier.record_id + 1 and earlier.time_created_ns and later.time_created_ns:
                longest = max(longest, later.time_created_ns - earlier.time_created_ns)
    return longest / 1e9


def read_ras(views: list[RankView], sample: JobSample) -> list[Exchange]:
    """Mark the ranks whose NCCL counts moved, and return the communicators whose counts differ and stand still."""
    if len(sample.ras) < 2:
        return []
    by_process = {(address, view.process.pid): view for view in views for address in view.host.addresses}
    before = {(each.hash, rank.rank): rank.counts for each in sample.ras[0].communicators for rank in each.ranks}
    counted = []
    for communicator in sample.ras[-1].communicators:
        totals = {}
        for rank in communicator.ranks:
            if view := by_process.get((rank.host, rank.pid)):
                totals[view] = sum(rank.counts.values())
                if before.get((communicator.hash, rank.rank), rank.counts) != rank.counts:
                    view.advanced, view.waits, view.call = True, False, None
        counted.append((communicator, totals))
    exchanges = []
    for communicator, totals in counted:
        least = min(totals.values(), default=0)
        ahead = [view for view, total in totals.items() if total > least and view.waits]
        behind = {view.number for view, total in totals.items() if total == least and view.number is not None}
        if ahead and not any(view.advanced for view in totals):
            name = f"collective {least + 1} of NCCL communicator {communicator.hash}"
            exchanges.append(Exchange(name, ahead, behind, size=communicator.size))
    return exchanges
