"""A window is a part of a log in memory. It is split into lines only where a pattern was found."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rankdoctor.logs.speakers import NOBODY, Line, has_prefix, split

REACH = 2000
"""In a longer line, this many bytes are read on each side of a hit."""
_PIECE = 32 * 1024
_MAX_BLOCK = 32 * 1024
_MAX_NEIGHBOURS = 150
_MAX_GAP = 128 * 1024
"""Other processes may print this many bytes between two lines of one message."""
_UNTERMINATED_JOIN = re.compile(
    rb"""\[(?:(?<=[^\s:\]>"`|]\[)|(?<=it/s\]\[)|(?<=s/it\]\[))rank\d+\]:"""
    + b"".join(rb"|%c(?<=[^\s:\[\]>\"`|A-Z].)\d{4} \d\d:\d\d:\d\d\." % level for level in b"WEI")
)
"""This matches the start of another process's line that follows a line with no newline."""
_JSON_END = re.compile(r'"(?:, ?"\w+": ?(?:"[^"]{0,80}"|[\w.]+))*\}$')


class Block(NamedTuple):
    messages: list[str]
    end: int
    """The last line ends at this offset."""


class Window:
    def __init__(self, data: bytes, first_number: int) -> None:
        self.data = data
        self._counted = 0, first_number
        self._lines: dict[int, Line] = {}
        self._has_returns = b"\r" in data
        self._block = -1, Block([], 0)
        self._plain_line = -1, -1
        """These are the bounds of the last line that was looked up and is in one piece. Many patterns hit one line."""

    def bounds(self, at: int) -> tuple[int, int]:
        """Return the start and end of the line that contains offset `at`."""
        if self._plain_line[0] <= at <= self._plain_line[1]:
            return self._plain_line
        data, low = self.data, at - REACH if at > REACH else 0
        start, end = data.rfind(b"\n", low, at) + 1 or low, data.find(b"\n", at, at + REACH)
        if end < 0:
            end = min(at + REACH, len(data))
        whole = start, end
        if self._has_returns:
            start, ret = data.rfind(b"\r", start, at) + 1 or start, data.find(b"\r", at, end)
            end = end if ret < 0 else ret
        while found := _UNTERMINATED_JOIN.search(data, start + 1, end):
            if found.start() > at:
                return start, found.start()
            start = found.start()
        if (start, end) == whole and end - start < REACH:
            self._plain_line = whole
        return start, end

    def line(self, start: int, end: int) -> Line:
        if start not in self._lines:
            if len(self._lines) > 2000:
                self._lines.clear()
            text = self.data[start:end].decode(errors="replace").rstrip()
            line = split(text)
            if text.endswith("}") and (found := _JSON_END.search(line.message)):
                line = line._replace(text=text[: -len(found[0])], message=line.message[: found.start()])
            if start and self.data[start - 1] != ord("\n") and line.label == NOBODY:
                head = self.data.rfind(b"\n", max(start - 32 * REACH, 0), start) + 1
                if head or start < 32 * REACH:
                    first = split(self.data[head : min(head + 200, start)].decode(errors="replace"))
                    line = line._replace(label=first.label)
            self._lines[start] = line
        return self._lines[start]

    def indented_below(self, start: int, end: int) -> Block:
        """Return the indented lines that follow this one and repeat its prefixes, with nothing between them.

        Most tracebacks are such a block, and reading it in one piece is several times as fast as `neighbours`.
        """
        if self._block[0] != start:
            self._block = start, self._read_block(start, end)
        return self._block[1]

    def _read_block(self, start: int, end: int) -> Block:
        line, data = self.line(start, end), self.data
        prefix = line.text[: len(line.text) - len(line.message)]
        lead, last = f"\n{prefix} ".encode(), end
        while data.startswith(lead, last) and last < end + _MAX_BLOCK:
            if (following := data.find(b"\n", last + 1, last + REACH)) < 0:
                break
            last = following
        messages = [text.rstrip() for text in data[end:last].decode(errors="replace").split(f"\n{prefix}")[1:]]
        if data.find(b"\r", end, last) >= 0 or _UNTERMINATED_JOIN.search(data, end, last) or line.text.endswith("}"):
            return Block([], end)
        return Block([], end) if any(map(has_prefix, messages)) else Block(messages, last)

    def number(self, at: int) -> int:
        """Return the line number of offset `at`."""
        counted, number = self._counted
        number += self._count_newlines(counted, at) if counted <= at else -self._count_newlines(at, counted)
        self._counted = at, number
        return number

    def _count_newlines(self, low: int, high: int) -> int:
        """Count the newlines in a range.

        `bytes.count` takes three times as long as `replace`, and small pieces need no new memory pages.
        """
        if high - low < _PIECE // 8:
            return self.data.count(b"\n", low, high)
        pieces = (self.data[at : min(at + _PIECE, high)] for at in range(low, high, _PIECE))
        return sum(len(piece) - len(piece.replace(b"\n", b"")) for piece in pieces)

    def neighbours(self, start: int, end: int, forward: bool, below: int = 0) -> Iterator[tuple[int, int, Line]]:
        """Yield the same process's other non-blank lines, nearest first. `below` is a later line's end to start at."""
        own, data, end = self.line(start, end), self.data, below or end
        tag = own.tag.encode()
        for _ in range(_MAX_NEIGHBOURS):
            at = end + 1 if forward else start - 1
            if tag and 0 <= at < len(data) and data[end if forward else at] == ord("\n"):
                at = data.find(tag, at, at + _MAX_GAP) if forward else data.rfind(tag, max(at - _MAX_GAP, 0), at)
            if not 0 <= at < len(data):
                return
            start, end = self.bounds(at)
            line = self.line(start, end)
            if line.label == own.label and line.message.strip():
                yield start, end, line
