"""Strings whose characters remember where they were written, through YAML, `$(VAR)`, a shell and a launcher."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple, SupportsIndex

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Location
from rankdoctor.text.source import Source, Span


class _Run(NamedTuple):
    """Consecutive characters of a string that come from one place."""

    length: int
    span: Span | None
    verbatim: bool
    """True if the characters are the span's own. Otherwise they replace the whole span, as an escape's value does."""


class Traced(str):
    """A string that knows where its characters were written.

    Slicing, `+`, `partition`, `split` and `strip` keep that knowledge. Any other operation returns a plain string.
    """

    _runs: tuple[_Run, ...]
    _ends: list[int] | None = None
    """Where each run ends. It is worked out for the first cut."""

    def __new__(cls, text: str = "", runs: Iterable[_Run] | None = None) -> "Traced":
        if runs is None and isinstance(text, Traced):
            return text
        self = str.__new__(cls, text)
        self._runs = (_new(_Run, (len(text), None, False)),) if runs is None else tuple(runs)
        return self

    def __getitem__(self, key: SupportsIndex | slice) -> str:
        if not isinstance(key, slice) or key.step not in (None, 1):
            return str.__getitem__(self, key)
        return self.cut(*key.indices(len(self))[:2])

    def __add__(self, other: str) -> "Traced":
        return joined((self, other))

    def __radd__(self, other: str) -> "Traced":
        return joined((other, self))

    def cut(self, start: int, end: int | None = None) -> "Traced":
        """Return `self[start:end]`, for indices that are not negative."""
        size = len(self)
        end = size if end is None else end if end > start else start
        if start == 0 and end == size:
            return self
        if len(self._runs) == 1 and end <= size:  # Nearly every word is cut out of one piece of a file.
            _, span, verbatim = self._runs[0]
            part = _new(Span, (span[0], span[1] + start, span[1] + end)) if span and verbatim else span
            return _of(str.__getitem__(self, slice(start, end)), _new(_Run, (end - start, part, verbatim)))
        if self._ends is None:
            self._ends = list(accumulate([run[0] for run in self._runs]))
        runs: list[_Run] = []
        for number in range(bisect_left(self._ends, start), len(self._runs)):
            length, span, verbatim = self._runs[number]
            at = self._ends[number] - length
            first, last = start - at if start > at else 0, end - at if end - at < length else length
            # An empty string still has a place.
            if first < last or (first == last and start == end and not runs):
                part = _new(Span, (span[0], span[1] + first, span[1] + last)) if span and verbatim else span
                runs.append(_new(_Run, (last - first, part, verbatim)))
            if at + length > end:
                break
        return _of(str.__getitem__(self, slice(start, end)), *runs)

    def partition(self, sep: str, /) -> tuple["Traced", "Traced", "Traced"]:
        return self._around(at := self.find(sep), at + len(sep)) if sep in self else (self, _EMPTY, _EMPTY)

    def rpartition(self, sep: str, /) -> tuple["Traced", "Traced", "Traced"]:
        return self._around(at := self.rfind(sep), at + len(sep)) if sep in self else (_EMPTY, _EMPTY, self)

    def split(self, sep: str | None = None, maxsplit: SupportsIndex = -1) -> list[str]:
        parts: list[str] = []
        at = 0
        for part in str.split(self, sep, maxsplit):
            at = self.index(part, at)
            parts.append(self.cut(at, at + len(part)))
            at += len(part) + len(sep or "")
        return parts

    def strip(self, chars: str | None = None, /) -> "Traced":
        return self.cut(len(self) - len(self.lstrip(chars)), len(self.rstrip(chars)))

    def _around(self, start: int, end: int) -> tuple["Traced", "Traced", "Traced"]:
        return self.cut(0, start), self.cut(start, end), self.cut(end)


class Loose(Traced):
    """An unknown word that may also be several words or none, such as an unquoted `$EXTRA`, or `"$@"`."""

    @classmethod
    def of(cls, text: Traced) -> "Loose":
        return cls(text, text._runs)


_new = tuple.__new__
_EMPTY = Traced()


def _of(text: str, *runs: _Run) -> Traced:
    """Construct a Traced at half the constructor's cost."""
    result = str.__new__(Traced, text)
    result._runs = runs
    return result


def written(source: Source, start: int = 0, end: int | None = None) -> Traced:
    """Return a part of a file, exactly as it is written there."""
    span = Span(source, start, len(source.text) if end is None else end)
    return Traced(span.text, [_Run(span.end - start, span, True)])


def standing_for(value: str, origin: Span | str) -> Traced:
    """Return `value` traced to text that reads differently, such as an escape, a sum or a command substitution."""
    span = origin if isinstance(origin, Span) else extent(origin)
    return _of(value, _new(_Run, (len(value), span, False)))


def joined(parts: Iterable[str], between: str = "") -> Traced:
    """Join the parts as `between.join` would, keeping their places."""
    if between or isinstance(between, Traced):
        parts = [each for part in parts for each in (between, part)][1:]
    pieces = [each if isinstance(each, Traced) else Traced(each) for each in parts]
    runs: list[_Run] = []
    open_span = None  # The last run's span, if it is verbatim and so can grow.
    for piece in pieces:
        for run in piece._runs:
            length, span, verbatim = run
            if not length:
                continue
            if open_span and span and verbatim and open_span.end == span.start and open_span.source is span.source:
                open_span = _new(Span, (span.source, open_span.start, span.end))
                runs[-1] = _new(_Run, (runs[-1].length + length, open_span, True))
            else:
                open_span = span if verbatim else None
                runs.append(run)
    return _of("".join(pieces), *(runs or [run for piece in pieces for run in piece._runs if run.span][:1]))


def spans(text: str) -> Iterator[Span]:
    """Iterate over the places that the text's characters come from, in the text's order."""
    return (run.span for run in (text._runs if isinstance(text, Traced) else ()) if run.span)


def extent(text: str) -> Span | None:
    """Return the span from the text's first traced character to the last one that follows it in the same file."""
    if isinstance(text, Traced) and len(text._runs) == 1:
        return text._runs[0].span
    whole = None
    for span in spans(text):
        if whole and (span.source is not whole.source or span.start < whole.start):
            break
        whole = whole._replace(end=max(whole.end, span.end)) if whole else span
    return whole


def verbatim(text: str) -> Span | None:
    """Return the span in which the text is written literally and in one piece, if any. An edit may replace it."""
    runs = text._runs if isinstance(text, Traced) else ()
    return runs[0].span if len(runs) == 1 and runs[0].verbatim else None


def location(text: str) -> Location | None:
    """Return where the text's first traced character is written."""
    return next((span.location for span in spans(text)), None)


def is_known(text: str) -> bool:
    return UNKNOWN not in text


def shown(text: str) -> str:
    """Return the text for a message, with each unknown part as it is written, or as `...`."""
    before, found, after = text.partition(UNKNOWN)
    if not found:
        return str(text)
    span = extent(found)
    return "".join((before, span.text if span and len(span.text) < 60 else "...", shown(after)))
