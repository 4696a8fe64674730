"""Ranks the events of a log, so that the root cause comes first and its fallout after it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from enum import IntEnum
from fnmatch import fnmatchcase

from rankdoctor.data.log_marks import Hint
from rankdoctor.logs.catalog import compiled
from rankdoctor.logs.culprits import Culprits
from rankdoctor.logs.ledger import Event, Ledger
from rankdoctor.logs.outcome import PEER_CATEGORIES, WRAPPERS, Outcome
from rankdoctor.logs.tracebacks import is_plain_error

_CONFIDENCE_ORDER = {"confirmed": 0, "likely": 1, "possible": 2}
_PYTHON_WARNING = re.compile(r"\S+:\d+: \w*Warning: ")
_MIN_REPEATS = 3
_CONTROL_FLOW = ("KeyError", "AttributeError", "IndexError", "StopIteration", "_queue.Empty", "queue.Empty")
_EXTERNAL_ERRORS = re.compile(r"(?:Timeout|Connection\w*|gai|Dist\w*|HorovodInternal)(?:Error|error)$")
_TRANSPORT = re.compile(r"torch/(?:distributed/(?:distributed_c10d|rendezvous|elastic)|cuda/__init__)|mpi4py/|horovod/")


class Tier(IntEnum):
    """How likely an event is to be the root cause. Lower tiers are more likely."""

    CAUSE = 0
    EXCEPTION = 1
    """An ordinary exception was raised in the job's own code."""
    GUESS = 2
    WARNED = 3
    """Jobs usually survive the event, but this one failed and nothing else explains why."""
    SYMPTOM = 4
    """The event has several possible causes."""
    UNRECOGNISED = 5
    """An exception that no signature matches came from the libraries below the job's code."""
    FALLOUT = 6
    SURVIVED = 7


class Causes:
    """The relevant events of a log, each with its tier, sorted with the most likely cause first."""

    def __init__(
        self, ledger: Ledger, culprits: Culprits, outcome: Outcome, hints: Iterable[Hint], ignored: Collection[str]
    ) -> None:
        self._ledger, self._culprits, self._outcome, self._hints = ledger, culprits, outcome, hints
        relevant = self._filter_events(list(ledger.events.values()))
        self.events = [each for each in relevant if not each.signature or each.signature.id not in ignored]
        self.tier = {each: self._tier(each) for each in self.events}
        self._demote_repeated_exceptions()
        self._promote_exceptions()
        self._demote_cancellations()
        self._sort()

    def hints(self, text: str) -> list[Hint]:
        """Return the hints whose keywords occur in the text."""
        return [hint for hint in self._hints if compiled(hint.words).search(text)]

    def _sort(self) -> None:
        tier = self.tier
        untimed = {tier[each] for each in self.events if not each.time}

        def when(event: Event) -> tuple[object, ...]:
            # A GPU fault is in the kernel log, a separate file from the errors that it causes, so it sorts first.
            hardware = event.signature is not None and event.signature.category == "hardware"
            return tier[event], not hardware, () if tier[event] in untimed else event.time, event.place[:2]

        def kind(event: Event) -> object:
            return (tier[event], event.signature.category) if event.signature else event

        self.events.sort(key=when)
        # Among several messages for one kind of fault, the most confident takes the position of the earliest.
        first = {kind(each): index for index, each in reversed(list(enumerate(self.events)))}
        self.events.sort(key=lambda each: (first[kind(each)], self._vagueness(each)[1]))

    def _filter_events(self, events: list[Event]) -> list[Event]:
        """Drop the events that their signature's conditions exclude, and those that another event explains better."""
        seen = {*self._ledger.harmless, *(each.signature.id for each in events if each.signature)}
        events = [each for each in events if _meets_conditions(each, seen)]
        signatures = {each.signature.id: each.signature for each in events if each.signature}
        explained = {
            other
            for name, signature in signatures.items()
            for other in signatures
            if other != name
            and _any_match(signature.explains, [other])
            and not _any_match(signatures[other].explains, [name])
        }
        hidden = _secondary_exceptions(events)
        by_line = defaultdict(list)
        for each in events:
            superseded = each.signature.id in explained if each.signature else each in hidden
            if not superseded:
                by_line[each.place[:2]].append(each)
        return [min(same, key=self._vagueness) for same in by_line.values()]

    def _vagueness(self, event: Event) -> tuple[int, int, int]:
        """Return a sort key that is lowest for the event that explains a line best."""
        return (
            self._tier(event),
            _CONFIDENCE_ORDER[event.signature.confidence] if event.signature else 0,
            -event.matched,
        )

    def _tier(self, event: Event) -> Tier:
        if self._outcome.follows_stop(event):
            return Tier.FALLOUT
        tier = self._base_tier(event)
        if tier == Tier.SURVIVED or not self._outcome.survived(event):
            return tier
        # The later progress may come from another process, or from a buffer that was flushed late.
        fatal = event.trace.uncaught or not (event.raised or tier == Tier.WARNED)
        return Tier.WARNED if fatal and tier <= Tier.GUESS else Tier.SURVIVED

    def _base_tier(self, event: Event) -> Tier:
        signature = event.signature
        if signature is None:
            return self._tier_of_exception(event)
        if signature.effect == "slows":
            return Tier.SURVIVED
        if signature.role == "fallout":
            return Tier.FALLOUT
        if signature.category == "unknown" or (
            signature.category in PEER_CATEGORIES and self._follows_peer_death(event)
        ):
            return Tier.SYMPTOM
        if signature.effect == "may-stop" or _PYTHON_WARNING.match(event.place.text):
            return Tier.WARNED
        weak = signature.confidence == "possible" or (event.is_victim and signature.category in PEER_CATEGORIES)
        return Tier.GUESS if weak else Tier.CAUSE

    def _follows_peer_death(self, event: Event) -> bool:
        """Return whether the event is probably a reaction to another rank's death.

        A dead rank refuses connections, and its peers' errors can reach the log before its own. A network fault can
        crash the rank that hits it, but does not kill any.
        """
        assert event.signature
        if not (deaths := self._culprits.fatal[:10]):
            return False
        about_a_peer = event.signature.category != "mpi" and event.signature.confidence != "confirmed"
        speakers = (self._culprits.rank_resolver.who(each) for each in event.speakers)
        others_died = all(death.who.differs_from(speaker) for speaker in speakers for death in deaths)
        return any(
            event.is_victim
            or (death.place.stream == event.place.stream and death.place < event.place)
            or (about_a_peer and (others_died or not death.crash))
            for death in deaths
        )

    def _tier_of_exception(self, event: Event) -> Tier:
        assert event.raised
        name, text = event.raised
        if WRAPPERS.search(name) or event.is_victim:
            return Tier.FALLOUT
        innermost = event.trace.frames[0] if event.trace.frames else None
        if is_plain_error(name):
            return Tier.EXCEPTION
        below = _EXTERNAL_ERRORS.search(name) or self.hints(f"{name}: {text}")
        return Tier.UNRECOGNISED if below or (innermost and _TRANSPORT.search(innermost.path)) else Tier.EXCEPTION

    def _demote_repeated_exceptions(self) -> None:
        """Treat exceptions as survived if the job printed them again and again between steps, and then another error.

        Their tracebacks may look uncaught, and the steps as if they came from a buffer.
        """
        errors = [each for each in self.events if self.tier[each] <= Tier.GUESS and each.raised]
        counts: Counter[object] = Counter()
        for each in errors:
            counts[each.trace.frames[:1]] += each.count if each.survived else 0
        repeated = [each for each in errors if each.trace.frames and counts[each.trace.frames[:1]] >= _MIN_REPEATS]
        others = [each for each in errors if not each.signature or each.signature.category not in PEER_CATEGORIES]
        last = max((each.place for each in others if each not in repeated), default=None)
        for each in repeated:
            if last and all((stream, offset) < last[:2] for stream, (offset, _) in each.last.items()):
                self.tier[each] = Tier.SURVIVED

    def _promote_exceptions(self) -> None:
        """Promote an exception to a cause if all the known causes may have followed from it.

        Those are the causes on other ranks and the errors about a lost peer. If its own process has a cause, the
        exception is only a wrapper or a failed clean-up.
        """
        causes = [each for each in self.events if self.tier[each] == Tier.CAUSE]
        for event in self.events:
            if self.tier[event] == Tier.EXCEPTION and causes and all(self._may_follow(each, event) for each in causes):
                self.tier[event] = Tier.CAUSE

    def _demote_cancellations(self) -> None:
        """Treat a time limit or cancellation as fallout if it follows a failure.

        A job that has lost a rank often hangs until the scheduler ends it.
        """
        stops = {note.place[:2] for note in self._ledger.of("stop")}
        broken = [each.place for each in self.events if self.tier[each] <= Tier.EXCEPTION and each.trace.uncaught]
        broken += [death.place for death in self._culprits.fatal[:1] if death.crash]
        broken += [note.place for note in self._ledger.of("wait")[:1]]
        for event in self.events:
            is_resource_limit = event.signature is not None and event.signature.category == "resources"
            if is_resource_limit and event.place[:2] in stops and any(each < event.place for each in broken):
                self.tier[event] = Tier.FALLOUT

    def _may_follow(self, cause: Event, exception: Event) -> bool:
        """Return whether `cause` may be a consequence of `exception`."""
        theirs, own = (
            {self._culprits.rank_resolver.who(each).rank for each in event.speakers} for event in (cause, exception)
        )
        if None not in theirs | own:
            return not theirs & own
        assert exception.raised
        in_own_code = is_plain_error(exception.raised.name) or any(frame.own for frame in exception.trace.frames[:1])
        return bool(
            cause.signature and cause.signature.category in PEER_CATEGORIES and (in_own_code or None not in own)
        )


def _meets_conditions(event: Event, seen: set[str]) -> bool:
    """Return whether the event satisfies its signature's `times`, `beside` and `unless`, given the ids seen."""
    signature = event.signature
    if not signature:
        return True
    others = seen - {signature.id}
    return (
        event.count >= signature.times
        and (not signature.beside or _any_match(signature.beside, others))
        and not _any_match(signature.unless, others)
    )


def _secondary_exceptions(events: list[Event]) -> set[Event]:
    """Return the exceptions that only lead to another error or re-raise one."""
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
            or (not raised.text and not is_plain_error(raised.name) and (each.place.stream, each.place.number) in below)
            or (raised in handled and raised.name in _CONTROL_FLOW and not any(it.own for it in each.trace.frames[:1]))
            or (raised.text.startswith(f"Caught {raised.name} in ") and names[raised.name] > 1)
        )
    }


def _any_match(patterns: Iterable[str], names: Collection[str]) -> bool:
    return any(
        any(fnmatchcase(name, pattern) for name in names) if "*" in pattern else pattern in names
        for pattern in patterns
    )
