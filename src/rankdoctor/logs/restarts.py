"""Finds where another attempt may begin in a stream, after a line that ended the previous one.

Requeued jobs, restarted workers and runs appended with `>>` all write to the same log. Output that follows an ending
may just as well come from ranks that are still dying, so `timeline` checks that each piece stands on its own.
"""

import re
import string
from collections.abc import Collection, Iterator
from enum import IntEnum
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from rankdoctor.logs import progress, tracebacks
from rankdoctor.logs.window import Window

_OPENING_LINES, _OPENING_BYTES, _MIN_LETTERS = 5, 2048, 10
_WORD = re.compile(rb"[A-Za-z]{2}")
_LETTERS = string.ascii_letters.encode()
_VARYING = re.compile(
    rb"(?:\b[A-Z][a-z]{2} +){1,2}\d+ (?=\d\d:)|\d+(?:[-/:T]\d+){2,}(?:[.,]\d+)?|(?<![\d.])\d{3,}|(?<=[a-z])\d+"
)
"""Dates, times, ids and the numbers in host names differ from one run to the next."""
_NOT_AN_OPENING = re.compile(rb"Traceback|File \"|[Ee]rror|ERROR|srun: |^\s|^usage: ")
_AFTERMATH = re.compile(
    r"Signal|Interrupt|SystemExit|Connection|Broken|EOFError|ChildFailed|Rendezvous|Dist\w+Error|closed|signal|exited"
)
_TRACEBACK = b"Traceback (most recent call last)"


class Ending(IntEnum):
    """What ended an attempt. The later ones make another attempt more likely."""

    NONE = 0
    PROCESS = 1
    """One process succeeded or failed. Others may still be running."""
    LAUNCHER = 2
    WORKER = 3
    """torchrun saw a worker fail, and has not printed the summary with which it gives up."""
    REQUEUE = 4


class Restart(NamedTuple):
    at: int
    """This is the offset in the window at which the attempt begins."""
    is_announced: bool = False
    """The log says so in words."""
    needs_length: bool = False
    """A few lines of progress are not enough, since a job may go on for a moment after it is told to stop."""
    repeats_opening: bool = False
    is_recorded: bool = False
    """The scheduler's record shows that the job ran again."""


class _Landmark:
    """A line that every run prints. It is compiled into a pattern only once its words are seen again."""

    def __init__(self, line: bytes, first_run: bytes) -> None:
        self._parts, self._first_run = _VARYING.split(line), first_run
        self._longest = max(self._parts, key=len)

    def search(self, data: bytes, low: int, high: int) -> re.Match[bytes] | None:
        """Return the first line in this range that repeats this one, with the newline before it."""
        return self._pattern.search(data, low, high) if data.find(self._longest, low, high) >= 0 else None

    @cached_property
    def is_unique(self) -> bool:
        """Return whether the line was printed only once before the stream's first ending."""
        return len(self._pattern.findall(b"\n" + self._first_run)) == 1

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        first, *others = [*map(re.escape, self._parts[:-1]), re.escape(self._parts[-1]) + b"(?=\n)"]
        # A look-ahead and its back-reference keep `re` from trying each gap at every length, in every combination.
        gaps = (rb"(?=(?P<p%d>[\w:.,/ -]{1,30}?%b))(?P=p%d)" % (n, part, n) for n, part in enumerate(others))
        return re.compile(b"\n" + first + b"".join(gaps))


class Restarts:
    """Follows one stream. Offsets are those of the window, and `moved` must be told when it slides."""

    def __init__(self, first_bytes: bytes, ran_again: bool = False, has_one_writer: bool = False) -> None:
        self._has_one_writer = has_one_writer
        self._last_fatal: tuple[str, str] | None = None
        """This is the script that an uncaught exception last ended, and the exception's name."""
        self._ran_again = ran_again
        self._first_bytes = first_bytes[: 32 * _OPENING_BYTES]
        self._first_ending: int | None = None
        self._ending = Ending.NONE
        self._searched = 0

    @property
    def has_ended(self) -> bool:
        return self._ending != Ending.NONE

    def moved(self, distance: int) -> None:
        self._searched -= distance

    def note_ending(self, ending: Ending, at: int, stream_offset: int) -> None:
        """Note that the line which ends at `at` may have ended the attempt."""
        if self._first_ending is None:
            self._first_ending = stream_offset + at
        if not self.has_ended:
            self._searched = at
        gave_up = (self._ending, ending) == (Ending.WORKER, Ending.LAUNCHER)
        self._ending = ending if gave_up else max(self._ending, ending)

    def find(self, window: Window, start: int, end: int, kinds: Collection[str]) -> Restart | None:
        """Return the start of a new attempt, if there is one up to and including this line, which has these marks."""
        low = max(self._searched, 0)
        found = [*self._repeated_openings(window, low, end)]
        if "restart" in kinds:
            found.append(Restart(start, is_announced=True))
        if self._ending == Ending.REQUEUE and self._ran_again and not {"stop", "cancel"} & {*kinds}:
            found.append(Restart(min(low + 1, start)))
        if self._ending >= Ending.WORKER:
            for step in islice(progress.find_series(window, low, end), 1):
                found.append(Restart(window.bounds(step.start)[0], needs_length=self._ending == Ending.REQUEUE))
            if "start" in kinds:
                found.append(Restart(start))
        if "exception" in kinds and self._is_of_another_run(window, start, end):
            above = window.data.rfind(_TRACEBACK, max(start - progress.REACH, 0), start)
            found.append(Restart(window.bounds(above)[0] if above >= 0 else start))
        self._searched = end
        if not found:
            return None
        is_recorded, self._ending = self._ending == Ending.REQUEUE and self._ran_again, Ending.NONE
        return min(found)._replace(is_announced="restart" in kinds, is_recorded=is_recorded)

    def note_fatal(self, window: Window, start: int, end: int) -> None:
        """Note the uncaught exception on this line."""
        raised = tracebacks.raised_at(window, start, end)
        if raised and not _AFTERMATH.search(raised.name) and (script := _script_of(window, start, end)):
            self._last_fatal = script, raised.name

    def _is_of_another_run(self, window: Window, start: int, end: int) -> bool:
        """Return whether this line's exception cannot belong to the run that has ended.

        A process dies only once. If several share the stream, they must all have exited, and for another reason.
        """
        is_over = self._has_one_writer or self._ending >= Ending.LAUNCHER
        raised = tracebacks.raised_at(window, start, end) if is_over else None
        if not raised or _AFTERMATH.search(f"{raised.name} {raised.text}"):
            return False
        if self._ending == Ending.REQUEUE:
            return True
        if not self._last_fatal or not (self._has_one_writer or tracebacks.is_plain_error(raised.name)):
            return False
        script, name = self._last_fatal
        if (name == raised.name and not self._has_one_writer) or _script_of(window, start, end) != script:
            return False
        header = window.data.rfind(_TRACEBACK, max(start - progress.REACH, 0), start)
        return not tracebacks.CHAINED.search(window.data[max(header - 300, 0) : header].decode(errors="replace"))

    def _repeated_openings(self, window: Window, low: int, high: int) -> Iterator[Restart]:
        """Yield where one of the stream's first lines is printed again.

        A line that every rank prints counts only once the launcher has reported, since a slow rank prints it late.
        """
        for opening in self._openings if high - low > 1 else ():
            found = opening.search(window.data, low, high + 1)
            if found and (self._ending >= Ending.LAUNCHER or opening.is_unique):
                yield Restart(found.start() + 1, repeats_opening=True)

    @cached_property
    def _openings(self) -> list[_Landmark]:
        """Return the first lines of the stream that have words, up to its first ending.

        A step does not count: a slow rank, a buffer or the script's next command may print it again.
        """
        first_run, openings = self._first_bytes[: self._first_ending], []
        lines = first_run[:_OPENING_BYTES].partition(_TRACEBACK)[0].split(b"\n")[:-1]
        for line in islice(filter(_WORD.search, lines), _OPENING_LINES):
            is_worded = len(line) - len(line.translate(None, _LETTERS)) >= _MIN_LETTERS
            if is_worded and not _NOT_AN_OPENING.search(line) and not progress.COUNTER.search(line):
                openings.append(_Landmark(line, first_run))
        return openings


def ending_of(kinds: Collection[str], message: str, is_uncaught: bool) -> Ending:
    """Return how a line with these marks ends an attempt."""
    if "requeue" in kinds:
        return Ending.REQUEUE
    if "death" in kinds and "failed (exitcode" in message:
        return Ending.WORKER
    if "death" in kinds or "report" in kinds or ("cancel" in kinds and "stop" in kinds):
        return Ending.LAUNCHER
    has_raised = "exception" in kinds and "victim" not in kinds and "wait" not in kinds
    has_ended = is_uncaught or has_raised or any(kind in kinds for kind in ("success", "farewell", "failure", "cancel"))
    return Ending.PROCESS if has_ended else Ending.NONE


def _script_of(window: Window, start: int, end: int) -> str | None:
    """Return the user's script that the exception on this line ended, or None if it was caught."""
    trace = tracebacks.trace_above(window, start, end)
    return next((frame.path for frame in reversed(trace.frames) if frame.own), None) if trace.uncaught else None
