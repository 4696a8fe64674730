"""Says on standard error what a long wait is for. A quick command shows nothing."""

import sys
import threading
import time

from rankdoctor.render.safe import printable

_SPINNER_AFTER = 1.0
_LINE_EVERY = 15.0
_BAR = 24


class Progress:
    """On a terminal, a spinner that leaves no trace. Elsewhere, a line now and then."""

    def __init__(self) -> None:
        self._text, self._since = "", time.monotonic()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._spin if sys.stderr.isatty() else self._log, daemon=True)

    def __enter__(self) -> "Progress":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def show(self, text: str) -> None:
        self._text = text

    def measure(self, text: str, done: int, total: int) -> None:
        """With a bar, for work that is counted in bytes."""
        filled = _BAR * min(done, total) // max(total, 1)
        self.show(f"{printable(text)} |{'#' * filled:<{_BAR}}| {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")

    def _line(self) -> str:
        return f"{self._text} ({time.monotonic() - self._since:.0f} s)"

    def _spin(self) -> None:
        if self._ended.wait(_SPINNER_AFTER):
            return
        from rich.console import Console

        with Console(stderr=True).status(self._line()) as status:
            while not self._ended.wait(0.2):
                status.update(self._line())

    def _log(self) -> None:
        while not self._ended.wait(_LINE_EVERY):
            print(f"rankdoctor: {self._line()}", file=sys.stderr, flush=True)
