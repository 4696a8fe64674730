"""Finds the places in a block of text where a pattern may match. `re` has the last word on each."""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from rankdoctor.logs.catalog import Pattern
from rankdoctor.logs.sieve import LINE_END, outline

SMALL = 128 * 1024
"""Up to this many bytes, looking for each word in turn is quicker than setting hyperscan up."""
NUMERALS = b"0123456789abcdef"
"""A line's shape is what is left without these."""

_COMMON = 500
"""Hits on a word, which cost about as much to read as compiling again."""
_IDLE = 50_000
_MOST_SHAPES = 4000
_SHAPINGS = (NUMERALS, (string.digits + string.ascii_lowercase + " _-./").encode())
"""When there are too many shapes, only capitals and punctuation count."""

Places = dict[int, list[int]]
"""For a pattern's number, the offsets at which its hits end, in order."""


class Finder:
    """All the patterns together take hyperscan seconds to compile, and their fixed words no time. So each starts as
    its words, and is compiled whole only if those are common in this log."""

    def __init__(self, patterns: list[Pattern], small: int = SMALL) -> None:
        self._patterns = patterns
        self._allowance = small
        self._by_words = set(range(len(patterns)))
        self._whole: set[int] = set()
        self._thinned: set[int] = set()
        self._dropped: set[int] = set()
        self._database: Any = None
        self._owners: list[list[int]] = []
        self._hits: Counter[int] = Counter()
        self._shapes: list[set[int]] = [set() for _ in _SHAPINGS]

    def drop(self, number: int) -> None:
        """The pattern is of no more interest."""
        self._dropped.add(number)

    def thin(self, number: int) -> None:
        """The pattern floods the log. From now on, only one line of each shape is found."""
        if number not in self._thinned:
            self._thinned.add(number)
            self._database = None

    def find(self, data: bytes, low: int, high: int) -> Places:
        self._allowance -= high - low
        if self._allowance >= 0:
            return self._search(self._by_words - self._dropped, data, [(low, high)])
        hits = self._scan(data, low, high)
        places: Places = {}
        if flood := hits.pop(len(self._owners), None):
            places = self._search(self._thinned, data, self._new_lines(data, low, flood))
        for expression, ends in hits.items():
            for number in {*self._owners[expression]} - self._dropped:
                places[number] = sorted(places.get(number, []) + [low + end for end in ends])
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
        if self._database is None:
            self._compile()
        hits: Places = defaultdict(list)
        self._database.scan(data[low:high], lambda number, _start, end, _flags, _context: hits[number].append(end))
        for expression in hits.keys() - {len(self._owners)}:
            self._hits.update(dict.fromkeys(self._owners[expression], len(hits[expression])))
        wanted = {number: count for number, count in self._hits.items() if number not in self._dropped}
        common = {number for number, count in wanted.items() if number in self._by_words and count > _COMMON // 5}
        idle = self._hits.total() - sum(wanted.values())
        if idle < _IDLE and all(wanted[each] < _COMMON for each in common):
            return hits
        self._by_words -= common
        self._whole |= common
        self._database = None
        return self._scan(data, low, high)

    def _new_lines(self, data: bytes, low: int, ends: list[int]) -> list[tuple[int, int]]:
        """This runs for each line of a flood, so it has no loop but comprehensions."""
        rfind = data.rfind
        lines = [data[rfind(b"\n", 0, low + end - 1) + 1 : low + end] for end in ends]
        chosen = [0, len(lines) - 1]
        for ignored, seen in zip(_SHAPINGS, self._shapes, strict=True):
            if len(seen) < _MOST_SHAPES:
                shapes = b"".join(lines).translate(None, ignored).split(b"\n")[:-1]
                chosen = sorted(shapes.index(shape) for shape in set(shapes) if hash(shape) not in seen)
                seen.update(hash(shapes[index]) for index in chosen)
                break
        return [(max(low + ends[index] - len(lines[index]), low), low + ends[index]) for index in chosen]

    def _compile(self) -> None:
        import hyperscan

        self._hits.clear()
        owners = defaultdict(list)
        for number in self._by_words - self._dropped - self._thinned:
            for word in self._patterns[number].words:
                owners[f"(?i){re.escape(word)}"].append(number)
        for number in sorted(self._whole - self._dropped - self._thinned):
            owners[outline(self._patterns[number].text)].append(number)
        expressions, self._owners = [*owners], [*owners.values()]
        if self._thinned:
            # One hit a line, at its end, however many of them match it.
            texts = (self._patterns[number].text for number in self._thinned)
            outlines = sorted({f"(?:{outline(text).replace(LINE_END, '')})" for text in texts})
            expressions.append(rf"(?:{'|'.join(outlines)})[^\n]*\n")
        self._database = hyperscan.Database()
        self._database.compile([each.encode() for each in expressions], list(range(len(expressions))))
