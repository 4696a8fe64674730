"""Recognises a small log that repeats an earlier one for another rank, so that it need not be searched again.

A job may leave thousands of files that differ only in times, addresses, measurements and the rank. Any other number,
such as a line of a traceback or an exit status, must be equal.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter

from rankdoctor.data.log_marks import Kind
from rankdoctor.logs.ledger import Fields, Ledger, Note
from rankdoctor.logs.progress import COUNTER
from rankdoctor.logs.speakers import Speaker

_MAX_SHAPES, _MAX_OF_A_SHAPE, _MAX_BYTES = 64, 8, 64 * 1024
_DIGITS = b"0123456789"
_ONLY_DIGITS = bytes(byte if byte in _DIGITS else ord(" ") for byte in range(256))
_NUMBER = re.compile(r"[0-9]+")
_MEASUREMENT = re.compile(rb"\d{4}[-/]\d\d[-/]\d\d|\d+(?:[.:]\d+)+(?:,\d+|e[-+]\d+|\]:\d+)?")
_IDENTIFIER = re.compile(rb"(?<=[a-z])\d+|(?<!line )(?<!\d)\d{4,}")
_ABOUT_AN_EXIT = re.compile(rb"(?i)exit|code|status|signal|error|fail")
_OF_A_LAUNCHER: tuple[Kind, ...] = ("death", "stop", "cancel", "report", "requeue", "restart")

_Pick = Callable[[list[bytes]], Sequence[bytes]]


class Renumbering:
    """Turns the numbers that identify the first log's writers into those of its twin."""

    def __init__(self, numbers: dict[str, str], first: Speaker, own: Speaker) -> None:
        self._numbers, self._first, self._own = numbers, first, own

    def speaker(self, speaker: Speaker) -> Speaker:
        if speaker == self._first:
            return self._own
        return Speaker._make(
            own if value == first else self._value(value)
            for value, first, own in zip(speaker, self._first, self._own, strict=True)
        )

    def fields(self, fields: Fields) -> Fields:
        return {name: self._text(text) for name, text in fields.items()}

    def _value(self, value: int | str | None) -> int | str | None:
        if isinstance(value, int):
            return int(self._numbers.get(str(value), value))
        return value and self._text(value)

    def _text(self, text: str) -> str:
        return _NUMBER.sub(lambda found: self._numbers.get(found[0], found[0]), text)


class Original:
    """A log that was searched, and its ledger."""

    def __init__(self, data: bytes, ledger: Ledger, writer: Speaker) -> None:
        self._data, self.ledger, self._writer = data, ledger, writer
        self._numbers = _numbers_in(data)

    def repeat_in(self, job: Ledger, stream: int, path: str, renumbering: Renumbering) -> None:
        """Add a twin's writers to the job's ledger, which has absorbed this log. Quotations stay those of this log."""
        own = self.ledger
        ((first, job.ends[stream]),) = own.ends.items()
        job.paths.append(path)
        for theirs, ours in ((job.last_success, own.last_success), (job.last_farewell, own.last_farewell)):
            if ours:
                theirs[stream] = ours[first]
        for (_, tag), step in own.progress.items():
            job.progress[stream, tag] = step
        for key, event in own.events.items():
            speakers = [renumbering.speaker(each) for each in event.speakers]
            job.add_occurrences(key, event, {stream: event.last[first]}, speakers)
        for kind, notes in own.notes.items():
            for speaker, fields, place in notes.values():
                job.note(kind, Note(renumbering.speaker(speaker), renumbering.fields(fields), place))
        for speaker, frames in own.victims.items():
            job.add_victim(renumbering.speaker(speaker), frames)
        job.passages.add_writer(own.passages, renumbering.speaker(self._writer))

    def renumbering(self, numbers: list[bytes], writer: Speaker) -> Renumbering | None:
        """Return how a log of the same shape, with these numbers, renames the writers, or None if it is no twin."""
        fixed, identities = self._layout
        if len(numbers) != len(self._numbers) or fixed(numbers) != fixed(self._numbers):
            return None
        renamed = {}
        for old, places in identities.items():
            new, *others = {*places(numbers)}
            if others or len(new) > 9:
                return None
            renamed[old] = new.decode()
        # A file's name and its lines must agree in the twin as they do here.
        for first, own in zip(self._writer, writer, strict=True):
            if (first is None) != (own is None) or (
                first is not None and renamed.get(str(first), str(own)) != str(own)
            ):
                return None
        return Renumbering(renamed, self._writer, writer)

    @cached_property
    def _layout(self) -> tuple[_Pick, dict[str, _Pick]]:
        """Return pickers for the numbers that must stay the same, and for each number that identifies a writer."""
        ledger = self.ledger
        notes = [note for notes in ledger.notes.values() for note in notes.values()]
        speakers = [*(note.speaker for note in notes), *ledger.victims]
        speakers += [speaker for event in ledger.events.values() for speaker in event.speakers]
        named = [*(value for speaker in speakers for value in speaker), *(note.fields for note in notes)]
        identifying = {number for value in named for number in _NUMBER.findall(str(value))}
        pinned = {number for event in ledger.events.values() for number in _NUMBER.findall(str(event.fields))}
        recorded = {note.place.number for note in notes}
        fixed, identities = [], defaultdict(list)
        for index, (number, line, kind) in enumerate(self._classified()):
            if number in pinned and kind != "progress":
                fixed.append(index)
            elif (
                number in identifying
                and kind not in ("measurement", "line")
                and (kind != "progress" or line in recorded)
            ):
                identities[number].append(index)
            elif kind in ("other", "line"):
                fixed.append(index)
        return _picker(fixed), {number: _picker(indexes) for number, indexes in identities.items()}

    def _classified(self) -> Iterator[tuple[str, int, str]]:
        """Yield each number with its line and its kind."""
        for line_number, line in enumerate(self._data.split(b"\n"), 1):
            is_progress = COUNTER.search(line) and not _ABOUT_AN_EXIT.search(line)
            measured = {at for found in _MEASUREMENT.finditer(line) for at in range(*found.span())}
            for found in re.finditer(rb"\d+", line):
                kind = "identifier" if _IDENTIFIER.match(line, found.start()) else "other"
                if line.endswith(b"line ", 0, found.start()):
                    kind = "line"
                elif is_progress:
                    kind = "progress"
                elif found.start() in measured and not _names_a_process(line, found.start()):
                    kind = "measurement"
                yield found[0].decode(), line_number, kind


class Twins:
    def __init__(self) -> None:
        self._by_shape: dict[tuple[str, bytes], list[Original]] = {}

    def find(self, job: str, data: bytes, writer: Speaker) -> tuple[Original, Renumbering] | None:
        """Return the earlier log of this job that these bytes repeat, and how they rename its writers."""
        if not (originals := self._by_shape.get((job, data.translate(None, _DIGITS)))):
            return None
        numbers = _numbers_in(data)
        for original in reversed(originals):
            if renumbering := original.renumbering(numbers, writer):
                return original, renumbering
        return None

    def remember(self, job: str, data: bytes, ledger: Ledger, writer: Speaker) -> None:
        """Keep a log that was searched, unless it holds a launcher's report, in which every number counts."""
        if len(data) > _MAX_BYTES or any(ledger.notes.get(kind) for kind in _OF_A_LAUNCHER):
            return
        key = job, data.translate(None, _DIGITS)
        if key not in self._by_shape and len(self._by_shape) >= _MAX_SHAPES:
            del self._by_shape[next(iter(self._by_shape))]
        originals = self._by_shape.setdefault(key, [])
        originals[:] = [*originals[1 - _MAX_OF_A_SHAPE :], Original(data, ledger, writer)]


def _names_a_process(line: bytes, at: int) -> bool:
    """Return whether the number is a part of `host:pid:thread` or of `ip=ADDRESS`, and so is no measurement."""
    return re.search(rb"(?:[a-z][\d:]*|ip=[\d.]*)\Z", line[max(at - 24, 0) : at]) is not None


def _numbers_in(data: bytes) -> list[bytes]:
    return data.translate(_ONLY_DIGITS).split()


def _picker(indexes: list[int]) -> _Pick:
    # With one index, `itemgetter` would return the item and not a tuple.
    return itemgetter(*indexes, *indexes[:1]) if indexes else lambda _: ()
