"""Finds the reason that a program gave for stopping, where no signature knows the message.

Programs differ in their words but not in their habits: they print a message that is marked as an error, perhaps some
details and a line such as "stopping", and then the launcher reports the exit. So the lines above each ending are
graded, the launchers' own lines are passed over, and the nearest run of error messages is taken.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import cache, lru_cache
from itertools import islice, takewhile
from typing import NamedTuple

from rankdoctor.data import load
from rankdoctor.data.signatures import Signature
from rankdoctor.logs import progress, tracebacks
from rankdoctor.logs.catalog import Catalog
from rankdoctor.logs.ledger import Place
from rankdoctor.logs.messages import (
    BACKTRACE,
    OPEN_MPI_RULER,
    RULER,
    continuation,
    is_quotation,
    says_something,
    unboxed,
)
from rankdoctor.logs.passages import Passage
from rankdoctor.logs.speakers import Speaker, speaker_of
from rankdoctor.logs.window import Window


class Grade(IntEnum):
    """How clearly a line says that the program cannot go on."""

    PLAIN = 0
    COMPLAINT = 1
    ERROR = 2
    FATAL = 3


class _Habits(NamedTuple):
    """`last_words.toml` describes each pattern."""

    fatal: re.Pattern[str]
    error: re.Pattern[str]
    complaint: re.Pattern[str]
    leaving: re.Pattern[str]
    harmless: re.Pattern[str]
    boilerplate: re.Pattern[str]
    launcher_box: re.Pattern[str]


@cache
def _habits() -> _Habits:
    lists = load("last_words", dict[str, list[str]])
    return _Habits(**{name: re.compile("|".join(patterns)) for name, patterns in lists.items()})


@lru_cache(4096)
def _may_complain(shape: bytes) -> bool:
    """Return whether a line of this shape can get a grade. Most lines of a log differ only in their digits."""
    habits, text = _habits(), shape.decode()
    return any(each.search(text) for each in (habits.complaint, habits.error, habits.fatal, habits.leaving))


_AS_ONES = bytes.maketrans(b"0123456789", b"1" * 10)
_WRITER = re.compile(r"^\s*(?:MPI rank: +|task # *|my_?(?:pe|rank|id) *[=:] *)(\d{1,7})\b")
_REACH = {Grade.COMPLAINT: 6, Grade.ERROR: 80, Grade.FATAL: 300}
"""This many lines of ordinary output may follow a message. A process flushes its standard output as it exits."""
_MAX_LISTED = 16
_MAX_GAP = 3
"""Messages are about one fault if no more lines than this are between them."""
_LINES_BEFORE, _LINES_AFTER, _MAX_BOX, _MAX_QUOTED = 600, 60, 30, 3


class LastWords(NamedTuple):
    place: Place
    """Its text is the whole message, on one line."""
    grade: Grade
    distance: int
    """This many lines of ordinary output come between the message and the end."""
    speakers: tuple[Speaker, ...] = ()
    others: tuple[Place, ...] = ()
    """These error messages are beside it."""

    @property
    def is_last(self) -> bool:
        return self.distance <= _MAX_GAP


class _Row(NamedTuple):
    start: int
    end: int
    text: str
    grade: Grade
    follows_break: bool
    """A blank line, a ruler or a launcher's line is above it."""


def find_last_words(passages: Iterable[Passage], catalog: Catalog) -> LastWords | None:
    """Return the clearest reason in the passages. Its grade is PLAIN if it is only the last thing that was printed."""

    @cache
    def is_known(text: str) -> bool:
        owners = [catalog.owner(catalog.patterns[number]) for number in catalog.matching(text)]
        return any(
            isinstance(each, Signature) or each.kind not in ("failure", "exception", "roster") for each in owners
        )

    readings = filter(None, (_PassageReader(each, is_known).read() for each in passages))
    # Passages may overlap.
    by_place: dict[tuple[int, int], LastWords] = {}
    for each in readings:
        by_place.setdefault(each.place[:2], each)
    found = list(by_place.values())
    best = max(found, key=lambda each: (min(each.grade, Grade.ERROR), each.is_last, each.grade), default=None)
    if best is None:
        return None
    # What comes right before a log's first report of an exit led to it, and a wrapper's later errors follow from that.
    first = next(each for each in found if each.place.stream == best.place.stream)
    if first.grade and not first.distance:
        best = first
    same = [each for each in found if _shape(each.place.text) == _shape(best.place.text)]
    errors = [each.place for each in found if (each.grade >= Grade.ERROR or (each.grade and each.is_last))]
    others = {_shape(place.text): place for place in (*best.others, *errors)}
    others.pop(_shape(best.place.text), None)
    by_stream = {each.place.stream: each.speakers for each in same}
    speakers = tuple(speaker for each in by_stream.values() for speaker in each)
    return best._replace(speakers=speakers, others=tuple(others.values())[:_MAX_QUOTED])


class _PassageReader:
    def __init__(self, passage: Passage, is_known: Callable[[str], bool]) -> None:
        self._passage, self._is_known = passage, is_known
        self._window = Window(passage.data, passage.number - passage.data.count(b"\n", 0, passage.at))
        self._rows = list(self._program_rows())
        self._end = sum(row.start <= passage.at for row in self._rows)

    def read(self) -> LastWords | None:
        above = self._runs(range(self._end - 1, -1, -1))
        # A launcher's report can overtake the message, which travels from another host.
        below = self._runs(range(self._end, len(self._rows)))
        adjacent = [(distance, run) for distance, run in above if distance == 0]
        choices = [
            (Grade.ERROR, above),
            (Grade.COMPLAINT, adjacent),
            (Grade.ERROR, below),
            (Grade.COMPLAINT, above + below),
        ]
        found = [words for least, runs in choices if (words := self._nearest(runs, least))]
        if found:
            others = (place for each in found for place in (each.place, *each.others) if place != found[0].place)
            return found[0]._replace(others=tuple(dict.fromkeys(others)))
        last = next((row for row in reversed(self._rows[: self._end]) if says_something(row.text)), None)
        if last is None or self._is_known(last.text):
            return None
        return LastWords(self._place(last, unboxed(last.text)), Grade.PLAIN, 0)

    def _nearest(self, runs: list[tuple[int, list[int]]], least: Grade) -> LastWords | None:
        """Return the message of the nearest run that has this grade and says something."""
        graded = ((distance, run) for distance, run in runs if max(self._rows[index].grade for index in run) >= least)
        return next(filter(None, (self._choose(run, distance) for distance, run in graded)), None)

    def _program_rows(self) -> Iterator[_Row]:
        """Yield the lines near the end that the program itself printed."""
        window, at = self._window, self._passage.at
        bounds, position = [], 0
        while position < len(window.data):
            bounds.append(window.bounds(position))
            position = max(bounds[-1][1], position) + 1
        before = sum(start < at for start, _ in bounds)
        follows_break, follows_ruler, left_in_box, in_traceback = True, "", 0, False
        for start, end in bounds[max(before - _LINES_BEFORE, 0) : before + _LINES_AFTER]:
            text = window.line(start, end).message
            is_ruler = RULER.match(text) is not None
            if follows_ruler and self._opens_launcher_box(text, follows_ruler):
                left_in_box = _MAX_BOX
            left_in_box = 0 if is_ruler else max(left_in_box - 1, 0)
            # An exception is an event of its own, and its traceback quotes source code.
            is_frame = tracebacks.is_frame(text)
            is_python = in_traceback or is_frame or "Traceback (most recent" in text
            in_traceback = is_frame or (in_traceback and text[:1] in ("", " "))
            is_skipped = left_in_box or is_python or is_quotation(text) or not any(map(str.isalpha, text))
            if is_skipped or _habits().boilerplate.match(text.lstrip()) or BACKTRACE.match(text):
                follows_break = True
            else:
                yield _Row(start, end, text, self._grade(text, window.line(start, end).text), follows_break)
                follows_break = False
            follows_ruler = text if is_ruler else ""

    def _opens_launcher_box(self, text: str, ruler: str) -> bool:
        """Return whether the line below a ruler starts one of Open MPI's own messages."""
        if _habits().launcher_box.match(text.lstrip()):
            return True
        return ruler == OPEN_MPI_RULER and text[:1].isupper() and self._is_known(text)

    def _grade(self, message: str, line: str) -> Grade:
        text, habits = message.strip()[:400], _habits()
        # A log level may have been taken for a prefix.
        prefix = line[: len(line) - len(message)]
        is_logged_as_error = "ERROR" in prefix or "CRITICAL" in prefix
        if not is_logged_as_error and not _may_complain(text.encode().translate(_AS_ONES)):
            return Grade.PLAIN
        marked, grade = habits.fatal.search(text), Grade.FATAL
        if not marked:
            marked, grade = habits.error.search(text) or habits.leaving.search(text), Grade.ERROR
        harmless = habits.harmless.search(text)
        if "WARN" in prefix or (harmless and not (marked and marked.end() <= harmless.start())):
            return Grade.PLAIN
        if marked:
            return grade
        if is_logged_as_error:
            return Grade.ERROR
        return Grade.COMPLAINT if "INFO" not in prefix and habits.complaint.search(text) else Grade.PLAIN

    def _runs(self, indexes: range) -> list[tuple[int, list[int]]]:
        """Return the runs of error lines, nearest first, each with its distance from the end."""
        runs: list[tuple[int, list[int]]] = []
        distance, gap, steps, previous = 0, _MAX_GAP + 1, 0, ""
        for index in indexes:
            row = self._rows[index]
            if row.grade and self._is_known(row.text) and not row.text.lstrip().startswith("terminate called after"):
                continue
            # Only a fatal message is the reason for a failure although progress was printed after it.
            in_reach = row.grade and (gap <= _MAX_GAP or distance <= _REACH[row.grade])
            if in_reach and (row.grade == Grade.FATAL or steps < 3 or (row.grade == Grade.ERROR and not runs)):
                if gap > _MAX_GAP:
                    runs.append((distance, []))
                runs[-1][1].append(index)
                gap = 0
            else:
                is_step = progress.COUNTER.search(self._window.data, row.start, row.end) is not None
                # The rows of a list count as one line.
                is_listed = not is_step and row.text.split()[0] == previous and gap <= _MAX_LISTED and not runs
                distance, gap, steps = distance + (not is_listed), gap + 1, steps + is_step
                previous = row.text.split()[0]
        return runs

    def _choose(self, run: list[int], distance: int) -> LastWords | None:
        """Return the first message of a run that is marked as an error and says something."""
        messages: dict[str, tuple[Grade, Place, int]] = {}
        read_until = -1
        for index in sorted(run):
            row = self._rows[index]
            if row.start <= read_until or _habits().leaving.search(row.text.strip()):
                continue
            rest = continuation(self._window, row.start, row.end)
            read_until = rest[-1][0] if rest else row.start
            text = " ".join([unboxed(row.text), *(line for _, line in rest)])
            if says_something(text) and not any(self._is_known(line) for _, line in rest[:1] if "what()" in line):
                messages.setdefault(_shape(text), (row.grade, self._place(row, text), index))
        if not any(grade >= Grade.ERROR for grade, _, _ in messages.values()):
            leaving = next((index for index in sorted(run) if self._rows[index].grade >= Grade.ERROR), None)
            if leaving is not None and (paragraph := self._paragraph_above(leaving, min(run))):
                text = " ".join(unboxed(self._rows[index].text) for index in paragraph)
                first = self._rows[paragraph[0]]
                is_complaint = any(self._rows[index].grade for index in paragraph)
                grade = Grade.ERROR if is_complaint else Grade.COMPLAINT
                messages = {"": (grade, self._place(first, text), paragraph[0])}
        if not messages:
            return None
        grade, place, index = max(messages.values(), key=lambda each: min(each[0], Grade.ERROR))
        others = [other for _, other, _ in messages.values() if other != place]
        if len(others) > _MAX_QUOTED:
            others = [*others[: _MAX_QUOTED - 1], others[-1]]
        return LastWords(place, grade, distance, self._speakers(index), tuple(others))

    def _paragraph_above(self, index: int, first_of_run: int) -> list[int]:
        """Return the rows that a line such as "stopping" refers to: from the first complaint, or else the last row."""
        start = first_of_run if first_of_run < index else index - 1
        if start == index - 1:
            nearby = range(index - 1, max(index - 1 - _REACH[Grade.COMPLAINT], -1), -1)
            complaints = [each for each in nearby if self._rows[each].grade]
            start = complaints[-1] if complaints else start
        if start < 0 or self._is_known(self._rows[start].text) or not says_something(self._rows[start].text):
            return []
        rest = takewhile(lambda each: not self._rows[each].follows_break, range(start + 1, index))
        return [start, *islice(rest, _REACH[Grade.COMPLAINT])]

    def _speakers(self, index: int) -> tuple[Speaker, ...]:
        """Return the processes that printed this row or one like it."""
        shape, speakers = _shape(self._rows[index].text), []
        for at, row in enumerate(self._rows):
            if _shape(row.text) == shape:
                speaker = speaker_of(self._window.line(row.start, row.end))
                nearby = (_WRITER.match(each.text) for each in self._rows[max(at - 2, 0) : at + 2])
                if named := next(filter(None, nearby), None):
                    speaker = speaker.filled_from(Speaker(task=int(named[1])))
                first, *others = self._passage.writers
                speakers += [speaker.filled_from(first), *others]
        return tuple(speakers)

    def _place(self, row: _Row, text: str) -> Place:
        passage = self._passage
        return Place(passage.stream, passage.offset + row.start, passage.path, self._window.number(row.start), text)


def _shape(text: str) -> str:
    return re.sub(r"\d+", "", text).strip()
