"""Finds the places in a block of text where a pattern may match. Each place is then confirmed with `re`."""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from rankdoctor.logs.catalog import Pattern
from rankdoctor.logs.sieve import LINE_END, outline

SMALL = 128 * 1024
"""Up to this many bytes, searching for each word in turn is faster than setting up hyperscan."""
NUMERALS = b"0123456789abcdef"
"""A line's shape is the line with these characters removed."""
LAST_OF_FLOOD = 2
"""This many lines at the end of a block are read whatever their shape, since a job's last error is often its worst."""

_LEAST_BYTES = 8 * 1024
"""A smaller piece counts as this many bytes, since many more are likely to follow the first few."""
_COMMON_HITS = 500
"""Reading this many hits on a word costs about as much as recompiling the database."""
_MAX_WASTED_HITS = 50_000
_MAX_SHAPES = 4000
_IGNORED_IN_SHAPES = (NUMERALS, (string.digits + string.ascii_lowercase + " _-./").encode())
"""When there are too many shapes, only capitals and punctuation count."""

Places = dict[int, list[int]]
"""This maps a pattern's index to the sorted offsets at which its hits end."""


def exception_in(line: bytes) -> bytes:
    """Return the end of the name of the exception in a line, which is the coarsest shape that a line has."""
    before, found, _ = line.partition(b"rror")
    return before.rpartition(b" ")[2][-12:].translate(None, NUMERALS) if found else b""


class Finder:
    """A prefilter that adapts to the log.

    hyperscan takes seconds to compile all the patterns, but almost no time to compile their literal words. So each
    pattern starts as its words, and is compiled in full only if those are common in this log.
    """

    def __init__(self, patterns: list[Pattern], small: int = SMALL) -> None:
        self._patterns = patterns
        self._bytes_until_hyperscan = small
        self._by_words = set(range(len(patterns)))
        self._by_outline: set[int] = set()
        self._thinned: set[int] = set()
        self._dropped: set[int] = set()
        self._database: Any = None
        self._owners: list[list[int]] = []
        self._hits: Counter[int] = Counter()
        self._exceptions: set[bytes] = set()
        self._shapes: list[set[int]] = [set() for _ in _IGNORED_IN_SHAPES]

    def drop(self, number: int) -> None:
        """Stop searching for the pattern."""
        self._dropped.add(number)

    def thin(self, number: int) -> None:
        """Report only one line of each shape from now on, because the pattern floods the log."""
        if number not in self._thinned:
            self._thinned.add(number)
            self._database = None

    def find(self, data: bytes, low: int, high: int) -> Places:
        """Return the possible matches in `data[low:high]`."""
        self._bytes_until_hyperscan -= max(high - low, _LEAST_BYTES)
        if self._bytes_until_hyperscan >= 0:
            return self._search(self._by_words - self._dropped, data, [(low, high)])
        hits = self._scan(data, low, high)
        places: Places = {}
        if flood := hits.pop(len(self._owners), None):
            places = self._search(self._thinned, data, self._lines_with_new_shapes(data, low, flood))
        for expression, ends in hits.items():
            ends = [low + end for end in ends] if low else ends
            for number in self._owners[expression]:
                if number not in self._dropped:
                    places[number] = sorted(places[number] + ends if number in places else ends)
        return places

    def _search(self, numbers: Iterable[int], data: bytes, spans: list[tuple[int, int]]) -> Places:
        places: Places = defaultdict(list)
        for low, high in spans:
            text = data[low:high].lower().decode("latin-1")
            for number in numbers:
                for word in self._patterns[number].words:
                    at = -1
                    while (at := text.find(word, at + 1)) >= 0:
                        places[number].append(low + at + len(word))
        return {number: sorted(ends) for number, ends in places.items()}

    def _scan(self, data: bytes, low: int, high: int) -> Places:
        """Scan with hyperscan. If the words give too many hits, recompile and scan again."""
        if self._database is None:
            self._compile()
        hits: Places = defaultdict(list)
        self._database.scan(data[low:high], lambda number, _start, end, _flags, _context: hits[number].append(end))
        is_due = False
        for expression, ends in hits.items():
            for number in self._owners[expression] if expression < len(self._owners) else ():
                self._hits[number] += len(ends)
                is_due |= (
                    self._hits[number] >= _COMMON_HITS and number in self._by_words and number not in self._dropped
                )
        if not is_due and sum(self._hits[number] for number in self._dropped) < _MAX_WASTED_HITS:
            return hits
        common = {number for number in self._by_words - self._dropped if self._hits[number] > _COMMON_HITS // 5}
        self._by_words -= common
        self._by_outline |= common
        self._database = None
        return self._scan(data, low, high)

    def _lines_with_new_shapes(self, data: bytes, low: int, ends: list[int]) -> list[tuple[int, int]]:
        """Return the bounds of the lines whose shape has not been seen.

        This handles every line of a flood, so it uses comprehensions for speed.
        """
        rfind = data.rfind
        lines = [data[rfind(b"\n", 0, low + end - 1) + 1 : low + end] for end in ends]
        chosen = []
        for ignored, seen in zip(_IGNORED_IN_SHAPES, self._shapes, strict=True):
            if len(seen) < _MAX_SHAPES:
                shapes = b"".join(lines).translate(None, ignored).split(b"\n")[:-1]
                chosen = sorted(shapes.index(shape) for shape in set(shapes) if hash(shape) not in seen)
                seen.update(hash(shapes[index]) for index in chosen)
                break
        else:
            names = {name: index for index, name in enumerate(map(exception_in, lines)) if name not in self._exceptions}
            chosen = [*names.values()][: _MAX_SHAPES // 100]
            if len(self._exceptions) < _MAX_SHAPES:
                self._exceptions.update(names)
        chosen = sorted({*chosen, *range(len(lines))[-LAST_OF_FLOOD:]})
        return [(max(low + ends[index] - len(lines[index]), low), low + ends[index]) for index in chosen]

    def _compile(self) -> None:
        import hyperscan

        self._hits.clear()
        owners = defaultdict(list)
        for number in self._by_words - self._dropped - self._thinned:
            for word in self._patterns[number].words:
                owners[f"(?i){re.escape(word)}"].append(number)
        for number in sorted(self._by_outline - self._dropped - self._thinned):
            owners[outline(self._patterns[number].text)].append(number)
        expressions, self._owners = [*owners], [[*dict.fromkeys(numbers)] for numbers in owners.values()]
        if self._thinned:
            # This gives one hit at the end of a line, however many of the patterns match it.
            texts = (self._patterns[number].text for number in self._thinned)
            outlines = sorted({f"(?:{outline(text).replace(LINE_END, '')})" for text in texts})
            expressions.append(rf"(?:{'|'.join(outlines)})[^\n]*\n")
        self._database = hyperscan.Database()
        self._database.compile([each.encode("latin-1") for each in expressions], list(range(len(expressions))))
