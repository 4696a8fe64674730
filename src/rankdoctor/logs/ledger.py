"""The ledger records what one attempt of a job has shown so far. Equal lines are merged, and its size is bounded."""

import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rankdoctor.data.log_marks import Kind
from rankdoctor.data.signatures import Signature
from rankdoctor.logs.excerpts import Excerpts
from rankdoctor.logs.passages import Passages
from rankdoctor.logs.progress import Step, times_in
from rankdoctor.logs.speakers import Speaker
from rankdoctor.logs.tracebacks import Raised, Trace

MOST_SPEAKERS = 100_000
"""This limit applies to all events and marks together."""
_MOST_VICTIMS = 300_000
_MAX_VARIANTS = 20
_MAX_EXCEPTIONS = 200
_GUARANTEED_SLOTS = 16
_QUOTE_WIDTH = 400
_KEEP_LATEST = ("failure", "traceback", "report", "cancel", "shutdown")

Fields = dict[str, str]


class Place(NamedTuple):
    """A line of a log. Places sort in the order in which they were read."""

    stream: int
    offset: int
    path: str
    number: int
    text: str


@dataclass(eq=False)
class Event:
    """A message and all its repetitions. It either matches a signature or is an exception that none matches."""

    signature: Signature | None
    raised: Raised | None
    fields: Fields
    place: Place
    time: tuple[int, int, str] | None
    trace: Trace
    matched: int
    """This is the length of the text that the pattern matched."""
    is_victim: bool
    """Its line says that the speaker lost a peer or waited for one."""
    survived: bool = True
    """The program continued after every occurrence."""
    count: int = 0
    first_offset: int = 0
    """This is the offset of the first occurrence, in the stream of `place`."""
    last: dict[int, tuple[int, str]] = field(default_factory=dict)
    """This maps each stream to the offset and the tag of the last occurrence in it."""
    speakers: set[Speaker] = field(default_factory=set)
    accused: set[Speaker] = field(default_factory=set)
    continuation: str = ""
    """This is the rest of the message, if it has several lines."""


class Note(NamedTuple):
    """A line that a mark matched."""

    speaker: Speaker
    fields: Fields
    place: Place


class Pace(NamedTuple):
    """The last progress in a stream."""

    place: Place
    lines: bytes
    """These are the lines up to it, if they have times."""

    @property
    def times(self) -> list[tuple[int, int, str]]:
        return times_in(self.lines)


class Ledger:
    def __init__(self, harmless: dict[str, Signature], excerpts: Excerpts) -> None:
        """Start an empty ledger. The arguments describe the job's surroundings, so its attempts share them."""
        self.events: dict[tuple[str, str], Event] = {}
        self.notes: dict[Kind, dict[object, Note]] = defaultdict(dict)
        self.harmless, self.excerpts = harmless, excerpts
        self.passages = Passages()
        self.victims: dict[Speaker, str] = {}
        """This maps each process that waited for a peer or lost one to its own frames, if it printed any."""
        self.last_success: dict[int, int] = {}
        self.last_farewell: dict[int, int] = {}
        self.progress: dict[tuple[int, str], Step] = {}
        """This maps a stream and a tag to the last progress, with offsets in the stream."""
        self.paces: dict[int, Pace] = {}
        self.divergences: dict[int, Place] = {}
        """This maps a stream to the first of the NaN losses that it ends with."""
        self.ends: dict[int, int] = {}
        """This maps a stream to the offset at which the attempt ends in it."""
        self.first_progress: dict[int, int] = {}
        """This maps a stream to the offset at which its first lines show progress."""
        self.unknown_error: Place | None = None
        """This is an unrecognised line at the end of a log that looks like an error."""
        self.partial: set[str] = set()
        """Some lines were skipped for these kinds of mark and these signatures."""
        self.has_exception = False
        self.uncaught_at: int | None = None
        """This is the offset of the last uncaught exception."""
        self.paths: list[str] = []
        self._variants: Counter[str] = Counter()
        self._slots_used = 0

    def sibling(self, path: str) -> "Ledger":
        """Return an empty ledger for a stream of the same job."""
        ledger = Ledger(self.harmless, self.excerpts)
        ledger.paths.append(path)
        return ledger

    def absorb(self, other: "Ledger") -> None:
        """Add what another stream showed, or a later piece of the same stream."""
        if not any(stream in self.ends for stream in other.ends):
            self.paths += other.paths
        if not self.ends:
            vars(self).update(vars(other), paths=self.paths, excerpts=self.excerpts)
            return
        for key, event in other.events.items():
            self._add_occurrences(key, event)
        for kind, notes in other.notes.items():
            for note in notes.values():
                self.note(kind, note)
        for speaker, frames in other.victims.items():
            self.add_victim(speaker, frames)
        self.passages.absorb(other.passages)
        if len(self.progress) > MOST_SPEAKERS // 10:
            other.progress = {key: step for key, step in other.progress.items() if not key[1]}
        self.progress |= other.progress
        self.last_success |= other.last_success
        self.last_farewell |= other.last_farewell
        self.first_progress |= other.first_progress
        self.paces |= other.paces
        self.divergences |= other.divergences
        self.ends |= other.ends
        self.partial |= other.partial
        self.has_exception |= other.has_exception
        self.unknown_error = self.unknown_error or other.unknown_error

    def _add_occurrences(self, key: tuple[str, str], event: Event) -> None:
        """Add another ledger's event. The occurrence that is shown is the first that was not survived."""
        if key not in self.events:
            key = self.key(*key, event.signature is None, event.trace.frames[0][:2] if event.trace.frames else None)
        kept = self.events.get(key)
        if kept is None:
            kept = replace(event, count=0, last={}, speakers=set(), accused=set())
        elif kept.survived and (not event.survived or (event.trace.uncaught and not kept.trace.uncaught)):
            earlier = kept.speakers if kept.trace.uncaught else set()
            kept = replace(event, count=kept.count, last=kept.last, speakers=earlier, accused=kept.accused)
        elif event.trace.frames and not kept.trace.frames:
            kept.raised, kept.trace = event.raised, event.trace
        self.events[key] = kept
        kept.count += event.count
        kept.last |= event.last
        if event.survived and not kept.survived and not event.trace.uncaught:
            return
        for speaker in event.speakers:
            self.add(kept.speakers, speaker, key[0])
        for speaker in event.accused:
            self.add(kept.accused, speaker, key[0])

    def forget_survival(self) -> None:
        """Take back the survival of events that only the next attempt's progress followed."""
        for event in self.events.values():
            event.survived = event.trace.ignored or (
                event.survived and all(self.progressed_after(stream, at) for stream, (at, _) in event.last.items())
            )

    def progressed_after(self, stream: int, offset: int, tag: str = "") -> Step | None:
        """Return the last progress of the process with this tag (any, if it is empty), if it is past the offset."""
        step = self.progress.get((stream, tag))
        return step if step and step.start > offset else None

    def key(self, name: str, variant: str, exception: bool, site: object = None) -> tuple[str, str]:
        """Return the key for a variant of a message.

        Past a limit, an exception's variants are told apart only by the `site` that raised them, and then not at all.
        So the thousands of errors that a job may survive leave room for the one that ends it.
        """
        for text, limit in ((variant, _MAX_VARIANTS), (f"at {site}" if site else "*", 2 * _MAX_VARIANTS)):
            if (name, text) in self.events:
                return name, text
            if self._variants[name] < limit and (not exception or self._variants[""] < _MAX_EXCEPTIONS):
                self._variants.update((name, "") if exception else (name,))
                return name, text
        if not exception or (name, "*") in self.events or len(self.events) < 2 * _MAX_EXCEPTIONS:
            return name, "*"
        return "", "*"

    def add_victim(self, speaker: Speaker, frames: str) -> bool:
        """Record a process that waited for a peer or lost one, and return whether it is new."""
        is_new = speaker not in self.victims
        if is_new and len(self.victims) >= _MOST_VICTIMS:
            return False
        self.victims[speaker] = self.victims.get(speaker) or sys.intern(frames)
        return is_new

    def add(self, speakers: set[Speaker], speaker: Speaker, name: str) -> bool:
        """Add the speaker to the set if there is room, and return whether it was added."""
        if speaker in speakers or not self._reserve_slot(len(speakers), name):
            return False
        speakers.add(speaker)
        return True

    def note(self, kind: Kind, note: Note) -> bool:
        """Record the note if there is room, and return whether it is new."""
        notes, key = self.notes[kind], (note.speaker, *note.fields.items())
        new = key not in notes
        if not (self._reserve_slot(len(notes), kind) if new else kind in _KEEP_LATEST):
            return False
        width = _QUOTE_WIDTH if len(notes) < 1000 else _QUOTE_WIDTH // 4
        if kind == "roster" and "MEMBER" not in note.place.text:
            width = 0
        if len(note.place.text) > width:
            note = note._replace(place=note.place._replace(text=note.place.text[:width]))
        notes[key] = note
        return new

    def of(self, kind: Kind) -> list[Note]:
        """Return the notes of one kind of mark."""
        return [*self.notes[kind].values()] if kind in self.notes else []

    def _reserve_slot(self, used: int, name: str) -> bool:
        if used >= _GUARANTEED_SLOTS and (self._slots_used >= MOST_SPEAKERS or used >= MOST_SPEAKERS // 4):
            self.partial.add(name)
            return False
        self._slots_used += 1
        return True
