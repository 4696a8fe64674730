"""Resolves local ranks, task numbers and process ids to global ranks and hosts, as far as the log allows."""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from rankdoctor.logs.ledger import Ledger, Note
from rankdoctor.logs.recorder import parse_number_list
from rankdoctor.logs.speakers import Speaker, speaker_of_file

T = TypeVar("T")


class RankHost(NamedTuple):
    rank: int | None
    host: str | None

    def differs_from(self, other: "RankHost") -> bool:
        """Return whether the two are known to be different processes."""
        if self.rank is not None and other.rank is not None:
            return self.rank != other.rank
        return bool(self.host and other.host and self.host.partition(".")[0] != other.host.partition(".")[0])


def processes_named_in(note: Note) -> list[Speaker]:
    """Return the processes that a mark's fields name, or else the process that printed it."""
    fields = note.fields
    numbers = {name: int(fields[name]) for name in ("rank", "local", "pid") if name in fields}
    if "task" in fields:
        return [Speaker(task=task, host=fields.get("host"), **numbers) for task in parse_number_list(fields["task"])]
    if not numbers:
        return [note.speaker]
    # A launcher's label gives its children's host, but does not identify any child.
    return [Speaker(host=fields.get("host", note.speaker.host), **numbers)]


def only(values: Iterable[T | None]) -> T | None:
    """Return the single distinct value other than None, or None if there are none or several."""
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None


class RankResolver:
    def __init__(self, ledger: Ledger) -> None:
        roster = ledger.of("roster")
        sizes = [int(note.fields.get("size", 0)) or int(note.fields.get("peers", -1)) + 1 for note in roster]
        self.size = max(sizes, default=0)
        """This is the world size, or 0 if the log does not give it."""
        self.everyone = {speaker for event in ledger.events.values() for speaker in event.speakers}
        self.everyone |= {note.speaker for notes in ledger.notes.values() for note in notes.values()}
        self.everyone |= {each for note in (*ledger.of("death"), *roster) for each in processes_named_in(note)}
        self.everyone |= {
            Speaker(rank=int(note.fields["member"])).filled_from(note.speaker)
            for note, size in zip(roster, sizes, strict=True)
            if "member" in note.fields and size in (0, self.size)
        }
        self.nested = bool(ledger.of("nested")) or any(
            each.local is not None or (None not in (each.rank, each.task) and each.rank != each.task)
            for each in self.everyone
        )
        self._hosts: dict[tuple[str, int | None], set[str | None]] = defaultdict(set)
        self._ranks: dict[tuple[int | None, str | None], set[int | None]] = defaultdict(set)
        for each in self.everyone:
            self._hosts["rank", self._own_rank(each)].add(each.host)
            self._hosts["task", each.task].add(each.host)
            for host in {None, each.host}:
                self._ranks[each.pid, host].add(self._own_rank(each))
        self._first_rank = self._first_rank_of_only_node(ledger)

    def who(self, speaker: Speaker) -> RankHost:
        """Return the global rank and the host of a speaker, as far as they are known."""
        rank = self._own_rank(speaker)
        if rank is None and speaker.pid:
            rank = only(self._ranks.get((speaker.pid, speaker.host), ()))
        if rank is None and speaker.local is not None and self._first_rank is not None:
            rank = self._first_rank + speaker.local
        host = speaker.host
        for kind, number in (("rank", rank), ("task", speaker.task)):
            if host is None and number is not None:
                host = only(self._hosts.get((kind, number), ()))
        return RankHost(rank, host)

    def resolve_rank(self, rank: int) -> RankHost:
        return self.who(Speaker(rank=rank))

    def _own_rank(self, speaker: Speaker) -> int | None:
        return speaker.task if speaker.rank is None and not self.nested else speaker.rank

    def _first_rank_of_only_node(self, ledger: Ledger) -> int | None:
        """Return the global rank of local rank 0, provided that all the local ranks in the log share one launcher."""
        local = [each for each in self.everyone if each.local is not None]
        if len({each.host for each in local} - {None}) > 1 or len({each.task for each in local} - {None}) > 1:
            return None
        places = [event.place for event in ledger.events.values()]
        trees = {_log_tree(path) for path in ledger.paths if speaker_of_file(path).local is not None}
        offsets = {each.rank - (each.local or 0) for each in local if each.rank is not None}
        if len(trees) > 1 or (not trees and len({place.stream for place in places}) > 2):
            return None
        if trees and not offsets and self.size <= len(ledger.paths):
            return 0
        # `torch.multiprocessing.spawn` stops its other processes only after one of its own has failed.
        stopped = sum(note.fields.get("launcher") == "spawn" for note in ledger.of("stop"))
        if not offsets and local and self.size == stopped + 1:
            return 0
        return only(offsets)


def _log_tree(path: str) -> str:
    return path.rpartition("attempt_")[0] if "attempt_" in path else os.path.dirname(path)
