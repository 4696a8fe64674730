"""A job file's text, and places in it."""

import re
from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

from rankdoctor.model.report import Edit, Evidence, Location


class Unreadable(Exception):
    """A job file cannot be read. The message gives the reason, worded to follow the file's name and line."""

    def __init__(self, why: str, location: Location) -> None:
        super().__init__(why)
        self.why, self.location = why, location


class Source:
    """A job file. `text` is its content as saved, with the original line ends but without a byte-order mark."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.bom = text.startswith("\ufeff")
        self.text = text.removeprefix("\ufeff")

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *map(re.Match.end, re.finditer("\n", self.text))]

    @property
    def saved_text(self) -> str:
        """Return the text with its byte-order mark, if it has one."""
        return f"\ufeff{self.text}" if self.bom else self.text

    @property
    def newline(self) -> str:
        return "\r\n" if self.text.partition("\n")[0].endswith("\r") else "\n"

    def locate(self, offset: int) -> Location:
        line = bisect_right(self._starts, offset)
        return Location(self.path, line, offset - self._starts[line - 1] + 1)

    def offset(self, line: int, column: int = 1) -> int:
        """Return the offset of a line and column, both of which count from 1."""
        return self._starts[line - 1] + column - 1


class Span(NamedTuple):
    """The characters of a file from `start` up to, but not including, `end`."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def location(self) -> Location:
        return self.source.locate(self.start)

    @property
    def lines(self) -> "Span":
        """Return the whole lines that the span touches, including the last line end."""
        text = self.source.text
        end = text.find("\n", max(self.start, self.end - 1)) + 1 or len(text)
        return Span(self.source, text.rfind("\n", 0, self.start) + 1, end)

    def evidence(self, text: str) -> Evidence:
        return Evidence(text, path=self.source.path, line=self.location.line)

    def edit(self, new: str) -> Edit:
        """Return an edit that replaces this text. `--fix` applies it only if a rule passes it through `safe_if`."""
        place = self.location
        return Edit(place.path, None, place.line, place.column, self.text, new, safe=False)
