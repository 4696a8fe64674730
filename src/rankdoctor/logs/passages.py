"""Keeps the text around the places where a process or a log ends, to be searched if no signature knows the cause."""

from collections.abc import Iterator
from typing import NamedTuple

from rankdoctor.logs.speakers import Speaker

_BEFORE, _AFTER = 32 * 1024, 8 * 1024
_MAX_IN_ONE_STREAM, _MAX_PASSAGES = 4, 64
_CLOSING = 8 * 1024
_LINES_COMPARED = 4
_ERROR_WORDS = (b"error", b"fatal", b"abort", b"fail", b"panic", b"severe", b"cannot", b"what()")


class Passage(NamedTuple):
    stream: int
    path: str
    offset: int
    """`data` starts at this offset in its stream."""
    data: bytes
    at: int
    """This is the offset in `data` of the line that reports the end, or the length of `data` at the end of a log."""
    number: int
    """This is the number of the line at `at`."""
    writers: list[Speaker]
    """These processes wrote the files that end in this way, as far as the files' names tell."""


class Passages:
    """A bounded set of passages. Of the files that end alike, only the first is kept."""

    def __init__(self) -> None:
        self._by_ending: dict[bytes, Passage] = {}
        self._last_kept = -_AFTER
        self.floor = 0
        """The attempt begins at this offset in the stream."""

    def __iter__(self) -> Iterator[Passage]:
        return iter(self._by_ending.values())

    def keep(self, whole: Passage) -> None:
        """Keep the part of a passage that is near `at`."""
        at, is_end = whole.at, whole.at >= len(whole.data)
        if not is_end and whole.offset + at < self._last_kept + _AFTER:
            return
        if len(self._by_ending) >= _MAX_IN_ONE_STREAM:
            # The first reports come right after the cause, unless the job went on. Then the last ones do.
            del self._by_ending[[*self._by_ending][_MAX_IN_ONE_STREAM // 2]]
        low = min(max(self.floor - whole.offset, 0), at)
        if at - low > _BEFORE:
            low = whole.data.find(b"\n", at - _BEFORE, at) + 1 or at - _BEFORE
        self._last_kept = whole.offset + at
        passage = whole._replace(offset=whole.offset + low, data=whole.data[low : at + _AFTER], at=at - low)
        self._by_ending[_ending(passage)] = passage

    def closing(self) -> Iterator[Passage]:
        """Yield the last lines of each log, if they have a word for an error."""
        for each in self:
            low = each.data.find(b"\n", max(each.at - _CLOSING, 0)) + 1 if each.at > _CLOSING else 0
            data = each.data[low:]
            if each.at >= len(each.data) and any(word in data.lower() for word in (*_ERROR_WORDS, b": line ")):
                yield each._replace(offset=each.offset + low, data=data, at=each.at - low)

    def absorb(self, other: "Passages") -> None:
        for ending, passage in other._by_ending.items():
            room = _MAX_PASSAGES - len(self._by_ending)
            if ending in self._by_ending:
                self._by_ending[ending].writers.extend(passage.writers)
            elif room > _MAX_PASSAGES // 2 or (room > 0 and any(word in ending.lower() for word in _ERROR_WORDS)):
                self._by_ending[ending] = passage


def _ending(passage: Passage) -> bytes:
    """Return the last lines before the end, without their numbers."""
    lines = passage.data[max(passage.at - 2048, 0) : passage.at + 80].rsplit(b"\n", _LINES_COMPARED + 1)
    return b"\n".join(lines[-_LINES_COMPARED - 1 :]).translate(None, b"0123456789")
