"""What has been seen in the logs so far, with equal lines folded. Its size has a bound, whatever the logs' size."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from rankdoctor.data.log_marks import Kind
from rankdoctor.data.signatures import Signature
from rankdoctor.logs.speakers import Speaker
from rankdoctor.logs.tracebacks import Raised, Trace

MOST_SPEAKERS = 100_000
"""Over all events and marks together."""
_MOST_VARIANTS = 20
_MOST_EXCEPTIONS = 200
_ALWAYS_ROOM = 16
_QUOTED = 400
_LATEST_COUNTS = ("failure", "traceback")

Fields = dict[str, str]


class Place(NamedTuple):
    """Places sort in the order in which they were read."""

    stream: int
    offset: int
    path: str
    number: int
    text: str


@dataclass(eq=False)
class Event:
    """A message, however many times it was printed. It has a signature, or is an exception that none knows."""

    signature: Signature | None
    raised: Raised | None
    fields: Fields
    place: Place
    time: tuple[int, int, str] | None
    trace: Trace
    matched: int
    """How much of the line the pattern took in."""
    suffered: bool
    """Its line says that the speaker lost a peer or waited for one."""
    survived: bool = True
    """The program went on after each time."""
    count: int = 0
    last: dict[int, tuple[int, str]] = field(default_factory=dict)
    """For each stream, its last offset there and that line's tag."""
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
        """For a stream and a tag, the offset of the last progress that was seen. The empty tag stands for anyone."""
        self.first_progress: dict[int, int] = {}
        """For a stream, the offset at which its opening lines have shown progress."""
        self.alarm: Place | None = None
        """An unknown line that reads like an error, at the end of a log."""
        self.partial: set[str] = set()
        """The kinds of mark and the signatures of which not every line was taken in."""
        self.lines = 0
        self.paths: list[str] = []
        self._variants: Counter[str] = Counter()
        self._held = 0

    def key(self, name: str, variant: str, exception: bool) -> tuple[str, str]:
        """Past a bound, further variants of a message share one key."""
        if (name, variant) in self.events:
            return name, variant
        group, most = ("", _MOST_EXCEPTIONS) if exception else (name, _MOST_VARIANTS)
        self._variants[group] += 1
        return (name, variant) if self._variants[group] <= most else (group, "*")

    def add(self, speakers: set[Speaker], speaker: Speaker, name: str) -> bool:
        """Whether it is new."""
        if speaker in speakers or not self._room(len(speakers), name):
            return False
        speakers.add(speaker)
        return True

    def note(self, kind: Kind, note: Note) -> bool:
        """Whether it is new."""
        notes, key = self.notes[kind], (note.speaker, *note.fields.items())
        new = key not in notes
        if not (self._room(len(notes), kind) if new else kind in _LATEST_COUNTS):
            return False
        brief = 0 if kind == "roster" else _QUOTED if len(notes) < 1000 else _QUOTED // 4
        notes[key] = note._replace(place=note.place._replace(text=note.place.text[:brief]))
        return new

    def of(self, kind: Kind) -> list[Note]:
        return list(self.notes[kind].values())

    def _room(self, held: int, name: str) -> bool:
        if held >= _ALWAYS_ROOM and (self._held >= MOST_SPEAKERS or held >= MOST_SPEAKERS // 4):
            self.partial.add(name)
            return False
        self._held += 1
        return True
