"""The ledger records what the logs have shown so far. Equal lines are merged, and its size is bounded."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from rankdoctor.data.log_marks import Kind
from rankdoctor.data.signatures import Signature
from rankdoctor.logs.excerpts import Excerpts
from rankdoctor.logs.speakers import Speaker
from rankdoctor.logs.tracebacks import Raised, Trace

MOST_SPEAKERS = 100_000
"""This limit applies to all events and marks together."""
_MAX_VARIANTS = 20
_MAX_EXCEPTIONS = 200
_GUARANTEED_SLOTS = 16
_QUOTE_WIDTH = 400
_KEEP_LATEST = ("failure", "traceback")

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
    last: dict[int, tuple[int, str]] = field(default_factory=dict)
    """This maps each stream to the offset and the tag of the last occurrence in it."""
    speakers: set[Speaker] = field(default_factory=set)
    accused: set[Speaker] = field(default_factory=set)


class Note(NamedTuple):
    """A line that a mark matched."""

    speaker: Speaker
    fields: Fields
    place: Place


class Ledger:
    def __init__(self) -> None:
        self.events: dict[tuple[str, str], Event] = {}
        self.notes: dict[Kind, dict[object, Note]] = defaultdict(dict)
        self.harmless: dict[str, Signature] = {}
        self.last_success: dict[int, int] = {}
        self.last_farewell: dict[int, int] = {}
        self.progress: dict[tuple[int, str], int] = {}
        """This maps a stream and a tag to the offset of the last progress line. The empty tag means any process."""
        self.first_progress: dict[int, int] = {}
        """This maps a stream to the offset at which its first lines show progress."""
        self.unknown_error: Place | None = None
        """This is an unrecognised line at the end of a log that looks like an error."""
        self.partial: set[str] = set()
        """Some lines were skipped for these kinds of mark and these signatures."""
        self.excerpts = Excerpts()
        self.lines = 0
        self.paths: list[str] = []
        self._variants: Counter[str] = Counter()
        self._slots_used = 0

    def key(self, name: str, variant: str, exception: bool) -> tuple[str, str]:
        """Return the key for a variant of a message. Past a limit, all further variants share one key."""
        if (name, variant) in self.events:
            return name, variant
        group, limit = ("", _MAX_EXCEPTIONS) if exception else (name, _MAX_VARIANTS)
        self._variants[group] += 1
        return (name, variant) if self._variants[group] <= limit else (group, "*")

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
        if kind == "roster":
            width = 0
        notes[key] = note._replace(place=note.place._replace(text=note.place.text[:width]))
        return new

    def of(self, kind: Kind) -> list[Note]:
        """Return the notes of one kind of mark."""
        return list(self.notes[kind].values())

    def _reserve_slot(self, used: int, name: str) -> bool:
        if used >= _GUARANTEED_SLOTS and (self._slots_used >= MOST_SPEAKERS or used >= MOST_SPEAKERS // 4):
            self.partial.add(name)
            return False
        self._slots_used += 1
        return True
