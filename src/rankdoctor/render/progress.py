"""Shows on standard error what a long wait is for. A quick command shows nothing."""

import os
import sys
import threading
import time

from rankdoctor.render.safe import printable

_ERASE_LINE = "\r\x1b[K"
_FIRST_DRAWN_AFTER = 1.0
_LINE_EVERY = 15.0
_BAR = 24


class Progress:
    """A progress display. On a terminal it is one line, redrawn and finally erased.

    Elsewhere it is a line every 15 s.
    """

    def __init__(self) -> None:
        self._text, self._since = "", time.monotonic()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._redraw if sys.stderr.isatty() else self._log, daemon=True)

    def __enter__(self) -> "Progress":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def show(self, text: str) -> None:
        self._text = text

    def measure(self, text: str, done: int, total: int) -> None:
        """Show a bar, for work that is counted in bytes."""
        filled = _BAR * min(done, total) // max(total, 1)
        self.show(f"{printable(text)} |{'#' * filled:<{_BAR}}| {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")

    def _line(self) -> str:
        return f"{self._text} ({time.monotonic() - self._since:.0f} s)"

    def _redraw(self) -> None:
        if self._ended.wait(_FIRST_DRAWN_AFTER):
            return
        while True:
            # A line that wraps could not be erased.
            width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
            print(_ERASE_LINE + self._line()[:width], end="", file=sys.stderr, flush=True)
            if self._ended.wait(0.2):
                break
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)

    def _log(self) -> None:
        while not self._ended.wait(_LINE_EVERY):
            print(f"rankdoctor: {self._line()}", file=sys.stderr, flush=True)
