"""Works out which rank is at fault.

Launchers name the first rank to exit, which is often a victim, so that alone is not enough to blame it.
"""

import re
import signal
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property
from itertools import chain, zip_longest
from typing import NamedTuple

from rankdoctor.data.log_marks import Kind
from rankdoctor.logs.ledger import Event, Ledger, Note, Place
from rankdoctor.logs.rank_resolver import RankHost, RankResolver, only, processes_named_in
from rankdoctor.logs.speakers import Speaker

_CRASHES = {4: "SIGILL", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV"}
_SIGNALS = {
    "killed": 9, "out of memory": 9, "segmentation": 11, "bus error": 7, "illegal": 4, "floating": 8, "abort": 6,
    "terminated": 15, "interrupt": 2, "hangup": 1,
}  # fmt: skip
_LAUNCHER_SIGNALS = (1, 2, 9, 15)
_BLAMELESS = ("unknown", "network", "rendezvous", "ssh")
ABOUT_A_DEATH = re.compile(r"(?i)signal|exit ?code|exited|\bkilled|sig[a-z]{3,4}\b|core dumped|bad termination")
_RECEIVED_SIGNAL = re.compile(rb"\[([\w.-]{1,80}:\d+)\] \*\*\* Process received signal")
_MORE_ABORTS = re.compile(rb" sent help message help-mpi-(?:api.txt / mpi-abort|errors|runtime)")
_TRACEBACK_FOLLOWS = "terminated with the following error"
_VICTIM_MARKS: tuple[Kind, ...] = ("wait", "victim", "disagree")
_NOBODY = RankHost(None, None)
_VERY_MANY = 2000
_SMALL_NODE, _FULL_NODE = 4, 8
_COMMON_STATUSES = ("0", "1", "255", "6", "-6", "134", "250", "Aborted")
"""These statuses mean unknown, an uncaught exception, or SIGABRT as the various launchers print it."""


class Death(NamedTuple):
    who: RankHost
    signal: int | None
    place: Place
    status: str
    pid: int | None
    local: int | None

    @property
    def crash(self) -> str | None:
        return _CRASHES.get(self.signal or 0)


class Blame(NamedTuple):
    """The ranks at fault, and the evidence for that."""

    culprits: frozenset[RankHost] = frozenset()
    why: str = ""
    """This gives the reasoning if the blame is an inference."""
    place: Place | None = None
    headline: str = ""
    """This says what the ranks did, for a finding that knows no cause."""


class Culprits:
    def __init__(self, ledger: Ledger, has_start: bool) -> None:
        """Index the ledger's victims.

        `has_start` says that the log begins before the failure. If it does not, a rank that seems silent may have
        printed its error earlier.
        """
        self._ledger, self._has_start = ledger, has_start
        self.rank_resolver = RankResolver(ledger)
        self._victim_notes = [note for kind in _VICTIM_MARKS for note in ledger.of(kind)]
        speakers = chain(ledger.victims, (note.speaker for note in self._victim_notes))
        self.victims = {rank for each in speakers if (rank := self.rank_resolver.who(each).rank) is not None}

    def blame(self, event: Event | None) -> Blame:
        """Return the blame for the first finding, which is about `event`, or about an unexplained failure if None."""
        if self._ledger.of("disagree") and (event is None or event.is_victim or not self._blames_speaker(event)):
            return self._mismatched_rank() or Blame()
        if event and not event.is_victim and (own := self.named_by(event)).culprits:
            return self._with_ranks(own, event)
        if (
            event is None
            or event.is_victim
            or not self._blames_speaker(event)
            or ABOUT_A_DEATH.search(event.place.text)
        ):
            if self.fatal:
                blame = Blame(frozenset(death.who for death in self.fatal), place=self.fatal[0].place)
                if len({each.pid for each in self.fatal} - {None}) > 1:
                    blame = _unless_partly_known(blame)
                explained = event is not None and not event.is_victim and self._blames_speaker(event)
                return blame if explained or self._has_start or self._died_first(blame) else _unconfirmed(blame)
            if event and (own := self.named_by(event)).culprits:
                return own
            if self.absent or event is None:
                return self.absent or self._first_to_exit()
            is_local = (
                event.signature and event.signature.category in ("unknown", "network") and not event.signature.blames
            )
            return (self._only_casualty() if is_local and event.count == 1 else None) or Blame()
        if (by_exit := self._blame_by_exit(event.count)).culprits:
            if not event.raised and by_exit.place and self._is_after_every_death(event.place):
                return Blame()
            return _unless_one_of_many(by_exit, event.count + (_SMALL_NODE if self._has_more_aborts else 0))
        # An error that no rank signed, in a job where all the others waited, is that of the rank that did not.
        silent = self._silent_ranks()
        return silent._replace(headline="") if silent and len(silent.culprits) == 1 else by_exit

    def _is_after_every_death(self, place: Place) -> bool:
        """Return whether a line comes after a crash and all other exits, so that a later command printed it."""
        is_later = all(each.place.stream == place.stream and each.place < place for each in self.deaths)
        return is_later and any(each.crash for each in self.deaths)

    def _with_ranks(self, blame: Blame, event: Event) -> Blame:
        """Narrow a blame that names only hosts to the ranks that the launcher reports dead there."""
        if any(who.rank is not None for who in blame.culprits):
            return blame
        dead = {each.who for each in self.fatal} or self._blame_by_exit(event.count).culprits
        is_same_hosts = {who.host for who in dead} == {who.host for who in blame.culprits}
        return blame._replace(culprits=frozenset(dead)) if is_same_hosts and event.count <= 2 * len(dead) else blame

    def blame_writers(self, speakers: Collection[Speaker]) -> Blame:
        """Return the blame for a program's own fatal message, given who printed each copy of it."""
        named = frozenset(map(self.rank_resolver.who, speakers)) - {_NOBODY}
        if named and all(self.rank_resolver.who(each).rank is not None for each in speakers):
            return Blame(named)
        return self.blame(None) if len(speakers) == 1 else Blame(frozenset(who for who in named if who.rank is None))

    def first_local_death(self, event: Event | None) -> Death | None:
        """Return the death that goes with the first finding, if the launcher gives it only a local rank."""
        deaths = [each for each in self.deaths if each.local is not None and each.who.rank is None]
        if event and (event.is_victim or event.count > 1):
            return None
        if event and event.raised:
            above = [each for each in deaths if each.place.stream == event.place.stream and each.place < event.place]
            if above and _TRACEBACK_FOLLOWS in above[-1].place.text:
                return above[-1]
        if self._victim_notes or only(each.local for each in deaths) is None:
            return None
        return deaths[0]

    def named_by(self, event: Event) -> Blame:
        """Return the ranks that the event's own lines blame."""
        if ABOUT_A_DEATH.search(event.place.text) and any(each.place[:2] == event.place[:2] for each in self.deaths):
            return Blame()
        speakers = event.accused or (event.speakers if self._blames_speaker(event) else ())
        return Blame(frozenset(map(self.rank_resolver.who, speakers)) - {_NOBODY})

    @cached_property
    def absent(self) -> Blame | None:
        """Return the ranks that were missing from the collective in which the others waited."""
        return self._mismatched_rank() or self._silent_ranks() or self._rank_elsewhere()

    @cached_property
    def deaths(self) -> list[Death]:
        """Return the process deaths that a launcher did not cause."""
        stops = self._ledger.of("stop")
        stopped_pids = {int(note.fields["pid"]) for note in stops if "pid" in note.fields}
        ends = {note.place.stream: note.place for note in reversed(stops) if "pid" not in note.fields}
        deaths = []
        for note in self._ledger.of("death"):
            number, place = _signal_of(note), note.place
            late = place.stream in ends and ends[place.stream] < place and "Out Of Memory" not in place.text
            # The first worker that torchrun finds dead is one that it has not stopped.
            own = "local" in note.fields and "rank" not in note.fields
            for each in processes_named_in(note):
                if number in _CRASHES or not (late or each.pid in stopped_pids or (number in (1, 2, 15) and not own)):
                    who = self.rank_resolver.who(each)
                    deaths.append(Death(who, number, place, _status_of(note), each.pid, each.local))
        return deaths

    @cached_property
    def fatal(self) -> list[Death]:
        """Return the deaths by signal that no peer's failure explains."""
        # Data of the wrong size can crash the rank that receives it.
        deaths = [each for each in self.deaths if each.who.rank not in self.victims and not self._ledger.of("disagree")]
        if crashed := [each for each in deaths if each.crash]:
            return crashed
        killed = [each for each in deaths if each.signal == signal.SIGKILL]
        # Hydra ends the other ranks with SIGKILL, and reports them just as it does the first.
        hydra = [each for each in self.deaths if "RUNNING AT" in each.place.text]
        if hydra and (len(hydra) > 1 or self._ledger.of("wait")):
            alone = all(each.signal == signal.SIGKILL for each in hydra) and not self._victim_notes
            return [hydra[0]._replace(who=_NOBODY)] if alone else []
        waits = self._ledger.of("wait")
        killed = [each for each in killed if not waits or each.place < waits[0].place]
        # A launcher kills on all hosts at once.
        if len({each.who.host for each in killed if each.who.rank is not None} - {None}) > 1:
            return [killed[0]._replace(who=_NOBODY)]
        return killed

    def _died_first(self, blame: Blame) -> bool:
        """Return whether the tail of a log is enough to show that these deaths came before the job's other failures."""
        ranks, notes = {who.rank for who in blame.culprits}, self._ledger.of("death")
        ends = [
            (self.rank_resolver.who(each).rank, _signal_of(note)) for note in notes for each in processes_named_in(note)
        ]
        others = [(rank, number) for rank, number in ends if rank is not None and rank not in ranks]
        if any(rank not in self.victims and number not in _LAUNCHER_SIGNALS for rank, number in others):
            return False
        death = self.fatal[0]
        # srun lists the tasks that it has killed itself, and the other launchers name the first to die.
        if not death.crash and "srun: " not in death.place.text:
            return True
        dumped = any(processes_named_in(note) == [note.speaker] and _signal_of(note) in _CRASHES for note in notes)
        return bool(
            dumped or others or self._victim_notes or any("pid" in each.fields for each in self._ledger.of("stop"))
        )

    def _blames_speaker(self, event: Event) -> bool:
        """Return whether the process that printed the event is the one at fault."""
        if event.signature is None:
            return not event.is_victim
        if event.signature.blames:
            return event.signature.blames == "speaker"
        return event.signature.role == "cause" and event.signature.category not in _BLAMELESS and not event.is_victim

    def _blame_by_exit(self, limit: int) -> Blame:
        """Blame the ranks that failed and are not victims, if every victim is identified and at most `limit` remain."""
        if any(
            self.rank_resolver.who(note.speaker).rank is None and not _is_unlabelled_copy(note, self._victim_notes)
            for note in self._victim_notes
        ):
            return Blame()
        failed = [each for each in self.deaths if each.who.rank not in self.victims and each.who != _NOBODY]
        # An MPI rank that loses a peer may abort without a message.
        kinds = {each.signal for each in failed if each.signal != signal.SIGKILL}
        if len(kinds) != 1:
            return Blame()
        failed = [each for each in failed if each.signal in kinds]
        ranks = {each.who.rank for each in failed} - {None}
        if len(ranks) > limit:
            return Blame()
        return Blame(frozenset(each.who for each in failed), place=failed[0].place)

    def _first_to_exit(self) -> Blame:
        """Blame a rank by its exit status alone, when there is no error message.

        A victim exits with status 1 or aborts, and its message may have been cut off.
        """
        if aborter := self._only_aborter():
            return aborter
        blame = self._blame_by_exit(1)
        ranks = {who.rank for who in blame.culprits}
        known = {self.rank_resolver.who(each).rank for each in self.rank_resolver.everyone} | ranks
        size = max(
            self.rank_resolver.size, self._torchrun_world_size(), *(rank + 1 for rank in known if rank is not None)
        )
        unusual = all(each.status not in _COMMON_STATUSES for each in self.deaths if each.who in blame.culprits)
        if unusual:
            return blame
        if size > (1 if self._has_start else 2) and len(self.victims) == size - 1 and len(ranks - {None}) == 1:
            headline = f"rank {only(ranks)} failed and the other ranks lost it, but its own error is not in the log"
            return blame._replace(headline=headline) if self._has_start else _unconfirmed(blame)
        if casualty := self._only_casualty():
            (who,) = casualty.culprits
            return casualty._replace(headline=f"rank {who.rank} ended the job, and the log does not show why")
        return Blame()

    def _only_casualty(self) -> Blame | None:
        """Blame the only process that ended by itself, in a whole log in which no rank lost a peer.

        Open MPI reports only the first rank to exit with a status, so that shows nothing about the others.
        """
        named = [each for each in self.deaths if each.who.rank is not None]
        if not self._has_start or self._victim_notes or only(each.who.rank for each in named) is None:
            return None
        aborts = {found for passage in self._ledger.passages for found in _RECEIVED_SIGNAL.findall(passage.data)}
        pids = {each.pid for each in self.deaths} - {None, 0}
        if len(aborts) > 1 or len(pids) > 1 or any("Process name" in each.place.text for each in named):
            return None
        if self._has_more_aborts or any("RUNNING AT" in each.place.text for each in named):
            return None
        return Blame(frozenset([named[0].who]), place=named[0].place)

    @cached_property
    def _has_more_aborts(self) -> bool:
        """Return whether Open MPI counted further ranks that aborted, of which it prints only the first."""
        return any(_MORE_ABORTS.search(passage.data) for passage in self._ledger.passages)

    def _only_aborter(self) -> Blame | None:
        """Blame the rank that called `MPI_Abort`, if no other did."""
        calls = [each for each in self.deaths if "mpi_abort" in each.place.text.lower()]
        if self._has_more_aborts or self._victim_notes or only(each.who.rank for each in calls) is None:
            return None
        headline = f"rank {calls[0].who.rank} called `MPI_Abort`, and the log does not say why"
        return Blame(frozenset([calls[0].who]), place=calls[0].place, headline=headline)

    def _rank_elsewhere(self) -> Blame | None:
        """Blame the one rank that waited at another line of the job's code than all the rest."""
        frames = {self.rank_resolver.who(each).rank: own for each, own in self._ledger.victims.items() if own}
        if not self._ledger.of("wait") or frames.keys() != {*range(max(len(self.victims), self.rank_resolver.size))}:
            return None
        match Counter(frames.values()).most_common():
            case [(usual, many), (unusual, 1)] if many > 1:
                odd = next(rank or 0 for rank, own in frames.items() if own == unusual)
                pairs = zip_longest(unusual.split("\n"), usual.split("\n"))
                here, there = next(pair for pair in pairs if pair[0] != pair[1])
                if here and there:
                    why = (
                        f"the traceback of rank {odd} is at {here}, and those of the other {many} ranks are at {there}"
                    )
                    headline = f"rank {odd} waited at another line than the other ranks, until they timed out"
                    return self._inferred({odd}, why)._replace(headline=headline)
        return None

    def _mismatched_rank(self) -> Blame | None:
        """Blame the one rank that called a different collective from the rest."""
        pairs = {frozenset(map(int, note.fields.values())) for note in self._ledger.of("differs")}
        if len(pairs) > 1 and (odd := only(frozenset.intersection(*pairs))) is not None:
            return self._inferred({odd}, f"each report of a mismatch has rank {odd} on one side")
        calls: dict[str, dict[int, str]] = defaultdict(dict)
        for note in self._ledger.of("wait"):
            if "call" in note.fields and (rank := self.rank_resolver.who(note.speaker).rank) is not None:
                calls[note.fields["turn"]][rank] = note.fields["call"]
        if len(calls) != 1:
            return None
        for turn, by_rank in calls.items():
            match Counter(by_rank.values()).most_common():
                case [(usual, many), (unusual, 1)] if many > 1:
                    odd = next(rank for rank, call in by_rank.items() if call == unusual)
                    why = f"collective {turn} is {unusual} on rank {odd}, and {usual} on {many} other ranks"
                    return self._inferred({odd}, why)
        return None

    def _silent_ranks(self) -> Blame | None:
        """Blame the one rank or host that never reached the point where all the others waited."""
        waits = self._ledger.of("wait")
        # If lines were skipped, so were some victims. Among very many, that is unlikely to leave exactly one.
        has_gaps = self._ledger.partial & {"wait", "victim"} and len(self.victims) < _VERY_MANY
        if not waits or not self.victims or has_gaps:
            return None
        known = {
            who.rank: who for who in map(self.rank_resolver.who, self.rank_resolver.everyone) if who.rank is not None
        }
        size = max(self.rank_resolver.size, self._torchrun_world_size(), max(known.keys() | self.victims) + 1)
        if not (self.rank_resolver.size or self._torchrun_world_size() or self.deaths) and size % _FULL_NODE:
            return None
        if size > 2 * len(self.victims) + _FULL_NODE:
            return None
        silent = set(range(size)) - self.victims
        host = only(known.get(rank, _NOBODY).host or str(rank) for rank in silent)
        whole_host = host is not None and silent == {rank for rank, who in known.items() if who.host == host}
        # With half of the job silent, the other half's log may just be missing.
        if len(silent) != 1 and not (whole_host and len(silent) * 2 < size):
            return None
        name = f"rank {min(silent)}" if len(silent) == 1 else f"the ranks of {host}"
        why = f"{size - len(silent)} of {size} ranks timed out or lost a peer; {name} did not"
        headline = f"{name} stayed silent while the others timed out, and the log does not show why"
        blame = self._inferred(silent, why)._replace(headline=headline)
        # A size that does not fill whole nodes suggests an excerpt, unless the list of exited ranks confirms it.
        is_complete = (
            self._has_start or not size % _SMALL_NODE or {each.who.rank for each in self.deaths} == self.victims
        )
        return blame if is_complete else _unconfirmed(blame)

    def _torchrun_world_size(self) -> int:
        """Return the number of torchrun's workers, or 0. torchrun lists each one as either failed or stopped."""
        notes = [*self._ledger.of("death"), *self._ledger.of("stop")]
        summary = [note for note in notes if "rank" in note.fields and "local" in note.fields]
        if not summary or any(note.fields["rank"] != note.fields["local"] for note in summary):
            return 0
        return len({note.fields["pid"] for note in notes if "pid" in note.fields})

    def _inferred(self, ranks: set[int], why: str) -> Blame:
        return Blame(frozenset(self.rank_resolver.resolve_rank(rank) for rank in ranks), why)


def _unless_one_of_many(blame: Blame, copies: int) -> Blame:
    """Withdraw a blame by exit if many more processes printed the error. A launcher may print each one again."""
    ranks = sorted(who.rank for who in blame.culprits if who.rank is not None)
    if not ranks or len(ranks) > _SMALL_NODE or copies <= 2 * len(ranks):
        return blame
    return Blame(
        why=f"several ranks printed this error; rank {ranks[0]} is only among the first to exit", place=blame.place
    )


def _unless_partly_known(blame: Blame) -> Blame:
    """Withdraw a blame on one rank if processes whose ranks are unknown died in the same way."""
    ranks = {who.rank for who in blame.culprits}
    if None not in ranks or (rank := only(ranks)) is None:
        return blame
    return Blame(why=f"several processes died in this way; rank {rank} is only the first to exit", place=blame.place)


def _unconfirmed(blame: Blame) -> Blame:
    """Replace a blame with a note that the suspect may be a victim whose message was cut off."""
    ranks = sorted(who.rank for who in blame.culprits if who.rank is not None)
    if not ranks:
        return Blame(place=blame.place)
    name = f"rank {ranks[0]}" if len(ranks) == 1 else f"each of {len(ranks)} ranks"
    why = f"this may be only the end of the log, so {name} may be at fault or a victim; the whole output would tell"
    return Blame(why=why, place=blame.place)


def _is_unlabelled_copy(note: Note, notes: list[Note]) -> bool:
    """Return whether an unlabelled line repeats a labelled one, as in torchrun's summary."""
    return any(each.place.text == note.place.text and each.speaker.rank is not None for each in notes[:100])


def _status_of(note: Note) -> str:
    return note.fields.get("signal") or note.fields.get("how") or note.fields.get("status") or "0"


def _signal_of(note: Note) -> int | None:
    """Return the signal that killed the process, from a number, a description or an exit status."""
    how = _status_of(note)
    if not re.fullmatch(r"-?\d{1,9}", how):
        if how in signal.Signals.__members__:
            return signal.Signals[how].value
        return next((number for word, number in _SIGNALS.items() if word in how.lower()), None)
    number = int(how)
    # Hydra gives a signal's bare number as the exit code.
    if number < 0 or "signal" in note.fields or ("status" in note.fields and number in (6, 9, 11, 15)):
        return abs(number)
    return number - 128 if 128 < number < 160 else None
