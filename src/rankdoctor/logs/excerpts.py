"""Keeps a bounded sample of the logs, in which to look for the job's traits.

Searching a whole log for them would slow the scan, and frameworks and launchers name themselves at a log's start, at
its end and around its errors.
"""

from collections import defaultdict

_BEFORE, _AFTER = 24 * 1024, 8 * 1024
_MAX_BYTES = 192 * 1024
"""This limit applies to the edges of the streams, and again to the text around errors."""


class Excerpts:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._kept_until: dict[int, int] = defaultdict(int)
        self._edge_bytes = self._error_bytes = 0

    def keep_edge(self, data: bytes, at_end: bool) -> None:
        """Keep the start or the end of a stream."""
        if self._edge_bytes < _MAX_BYTES and (len(data) > _BEFORE or not at_end):
            self._pieces.append(data[-_BEFORE:] if at_end else data[:_BEFORE])
            self._edge_bytes += len(self._pieces[-1])

    def keep_around(self, data: bytes, at: int, stream: int, offset: int) -> None:
        """Keep the text around an error at `at`. `data` starts at `offset` in its stream."""
        low = max(at - _BEFORE, self._kept_until[stream] - offset, 0)
        if self._error_bytes < _MAX_BYTES and (piece := data[low : at + _AFTER]):
            self._pieces.append(piece)
            self._error_bytes += len(piece)
            self._kept_until[stream] = offset + low + len(piece)

    def text(self) -> str:
        return b"\n".join(dict.fromkeys(self._pieces)).decode(errors="replace")
