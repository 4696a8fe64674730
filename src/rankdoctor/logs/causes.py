"""Puts the events of a log in order: the root cause first, and its fallout behind it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from enum import IntEnum
from fnmatch import fnmatchcase

from rankdoctor.data.log_marks import Hint
from rankdoctor.logs.catalog import compiled
from rankdoctor.logs.culprits import Culprits
from rankdoctor.logs.ledger import Event, Ledger
from rankdoctor.logs.outcome import Outcome

_SURENESS = {"confirmed": 0, "likely": 1, "possible": 2}
_WRAPPERS = re.compile(
    r"(?:KeyboardInterrupt|SystemExit|SignalException|ChildFailedError|CalledProcessError|Process(?:Raised|Exited)Exception"
    r"|BrokenPipeError|BrokenProcessPool|EOFError|CancelledError|RemoteTraceback|RayTaskError|ExceptionGroup|Actor\w*Error)$"
)
_PLAIN = re.compile(
    r"(?:Key|Index|Name|UnboundLocal|Attribute|Type|ZeroDivision|Syntax|Indentation|Tab|FileNotFound|FileExists"
    r"|IsADirectory|NotADirectory|Unicode\w+|Recursion|Overflow|JSONDecode|Unpickling|Pickling|ModuleNotFound)Error$"
)
_CONTROL_FLOW = ("KeyError", "AttributeError", "IndexError", "StopIteration", "_queue.Empty", "queue.Empty")
_FROM_OUTSIDE = re.compile(r"(?:Timeout|Connection\w*|gai|Dist\w*|HorovodInternal)(?:Error|error)$")
_TRANSPORT = re.compile(r"torch/(?:distributed/(?:distributed_c10d|rendezvous|elastic)|cuda/__init__)|mpi4py/|horovod/")
_SHARED = ("network", "rendezvous", "mpi", "ssh")
"""The categories whose errors a peer's death can bring about."""


class Tier(IntEnum):
    CAUSE = 0
    EXCEPTION = 1
    """A plain one, in the job's own code."""
    GUESS = 2
    WARNED = 3
    """Jobs survive it, but this one failed, and nothing else says why."""
    SYMPTOM = 4
    """It has candidates, and no one cause."""
    STRANGE = 5
    """An exception from the layers below the job's code, which no signature knows."""
    FALLOUT = 6
    SURVIVED = 7


class Causes:
    def __init__(
        self, ledger: Ledger, culprits: Culprits, outcome: Outcome, hints: Iterable[Hint], ignored: Collection[str]
    ) -> None:
        self._ledger, self._culprits, self._outcome, self._hints = ledger, culprits, outcome, hints
        counted = self._counted(list(ledger.events.values()))
        self.events = [each for each in counted if not each.signature or each.signature.id not in ignored]
        self.tier = {each: self._tier(each) for each in self.events}
        self._promote()
        self._demote_cancellations()
        self._sort()

    def hints(self, text: str) -> list[Hint]:
        return [hint for hint in self._hints if compiled(hint.words).search(text)]

    def _sort(self) -> None:
        tier = self.tier
        untimed = {tier[each] for each in self.events if not each.time}

        def when(event: Event) -> tuple[object, ...]:
            # A damaged GPU is in the kernel's log, which is another file than the errors that follow from it.
            hardware = event.signature is not None and event.signature.category == "hardware"
            return tier[event], not hardware, () if tier[event] in untimed else event.time, event.place[:2]

        def kind(event: Event) -> object:
            return (tier[event], event.signature.category) if event.signature else event

        self.events.sort(key=when)
        # Of several wordings of one kind of fault, the surest takes the place of the first.
        first = {kind(each): index for index, each in reversed(list(enumerate(self.events)))}
        self.events.sort(key=lambda each: (first[kind(each)], self._vagueness(each)[1]))

    def _counted(self, events: list[Event]) -> list[Event]:
        """Less those that their records rule out, and those that another says better."""
        seen = {*self._ledger.harmless, *(each.signature.id for each in events if each.signature)}
        events = [
            each
            for each in events
            if not (signature := each.signature)
            or (
                each.count >= signature.times
                and (not signature.beside or _any_of(signature.beside, seen - {signature.id}))
                and not _any_of(signature.unless, seen - {signature.id})
            )
        ]
        signed = {each.signature.id: each.signature for each in events if each.signature}
        explained = {
            other
            for name, signature in signed.items()
            for other in signed
            if other != name and _any_of(signature.explains, [other]) and not _any_of(signed[other].explains, [name])
        }
        hidden = _hidden(events)
        by_line = defaultdict(list)
        for each in events:
            if each.signature.id not in explained if each.signature else each not in hidden:
                by_line[each.place[:2]].append(each)
        return [min(same, key=self._vagueness) for same in by_line.values()]

    def _vagueness(self, event: Event) -> tuple[int, int, int]:
        return self._tier(event), _SURENESS[event.signature.confidence] if event.signature else 0, -event.matched

    def _tier(self, event: Event) -> Tier:
        tier = self._tier_by_itself(event)
        if tier == Tier.SURVIVED or not self._outcome.survived(event):
            return tier
        # The progress may be another process's, or late out of a buffer.
        fatal = event.trace.uncaught or not (event.raised or tier == Tier.WARNED)
        return Tier.WARNED if fatal and tier <= Tier.GUESS else Tier.SURVIVED

    def _tier_by_itself(self, event: Event) -> Tier:
        signature = event.signature
        if signature is None:
            return self._tier_of_exception(event)
        if signature.effect == "slows":
            return Tier.SURVIVED
        if signature.role == "fallout":
            return Tier.FALLOUT
        if signature.category == "unknown" or (signature.category in _SHARED and self._follows_a_death(event)):
            return Tier.SYMPTOM
        if signature.effect == "may-stop":
            return Tier.WARNED
        weak = signature.confidence == "possible" or (event.suffered and signature.category in _SHARED)
        return Tier.GUESS if weak else Tier.CAUSE

    def _follows_a_death(self, event: Event) -> bool:
        """A dead rank refuses connections, and its peers' words can reach the log before its own.

        A network fault can crash the rank that meets it, but kills none.
        """
        assert event.signature
        if not (deaths := self._culprits.fatal[:10]):
            return False
        about_a_peer = event.signature.category != "mpi" and event.signature.confidence != "confirmed"
        speakers = (self._culprits.rank_resolver.who(each) for each in event.speakers)
        others_died = all(death.who.is_not(speaker) for speaker in speakers for death in deaths)
        return any(
            event.suffered
            or (death.place.stream == event.place.stream and death.place < event.place)
            or (about_a_peer and (others_died or not death.crash))
            for death in deaths
        )

    def _tier_of_exception(self, event: Event) -> Tier:
        assert event.raised
        name, text = event.raised
        if _WRAPPERS.search(name) or event.suffered:
            return Tier.FALLOUT
        innermost = event.trace.frames[0] if event.trace.frames else None
        if is_plain(name):
            return Tier.EXCEPTION
        below = _FROM_OUTSIDE.search(name) or self.hints(f"{name}: {text}")
        return Tier.STRANGE if below or (innermost and _TRANSPORT.search(innermost.path)) else Tier.EXCEPTION

    def _promote(self) -> None:
        """An exception is weighed with the causes that it may have brought about: those on other ranks, and those of
        a lost peer. Against a cause in its own process it is only the wrapper, or the clean-up that failed."""
        causes = [each for each in self.events if self.tier[each] == Tier.CAUSE]
        for event in self.events:
            if self.tier[event] == Tier.EXCEPTION and causes and all(self._may_follow(each, event) for each in causes):
                self.tier[event] = Tier.CAUSE

    def _demote_cancellations(self) -> None:
        """A job that has lost a rank often hangs until the scheduler ends it."""
        stops = {note.place[:2] for note in self._ledger.of("stop")}
        broken = [each.place for each in self.events if self.tier[each] <= Tier.EXCEPTION and each.trace.uncaught]
        broken += [note.place for note in self._ledger.of("wait")[:1]]
        for event in self.events:
            timed = event.signature is not None and event.signature.category == "resources"
            if timed and event.place[:2] in stops and any(each < event.place for each in broken):
                self.tier[event] = Tier.FALLOUT

    def _may_follow(self, cause: Event, exception: Event) -> bool:
        theirs, own = (
            {self._culprits.rank_resolver.who(each).rank for each in event.speakers} for event in (cause, exception)
        )
        if None not in theirs | own:
            return not theirs & own
        assert exception.raised
        meant = is_plain(exception.raised.name) or any(frame.own for frame in exception.trace.frames[:1])
        return bool(cause.signature and cause.signature.category in _SHARED and (meant or None not in own))


def _hidden(events: list[Event]) -> set[Event]:
    """The exceptions that only lead up to another, or pass it on."""
    by_cause = {each.trace.handled for each in events if each.signature and each.signature.role == "cause"}
    handled = {each.trace.handled for each in events}
    causes = [each.place for each in events if each.signature and each.signature.role == "cause"]
    below = {(place.stream, place.number - step) for place in causes for step in (1, 2, 3)}
    names = Counter(each.raised.name for each in events if each.raised)
    return {
        each
        for each in events
        if (raised := each.raised)
        and (
            raised in by_cause
            or (not raised.text and not is_plain(raised.name) and (each.place.stream, each.place.number) in below)
            or (raised in handled and raised.name in _CONTROL_FLOW and not any(it.own for it in each.trace.frames[:1]))
            or (raised.text.startswith(f"Caught {raised.name} in ") and names[raised.name] > 1)
        )
    }


def is_plain(name: str) -> bool:
    """Whether an exception of this type is about the program's own logic or data, whatever its text."""
    return _PLAIN.search(name) is not None


def _any_of(patterns: Iterable[str], names: Collection[str]) -> bool:
    return any(
        any(fnmatchcase(name, pattern) for name in names) if "*" in pattern else pattern in names
        for pattern in patterns
    )
