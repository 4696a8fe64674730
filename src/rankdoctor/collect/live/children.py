"""Runs launchers as children that cannot prompt, cannot hang the check, and leave no process behind."""

import contextlib
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from types import TracebackType

from rankdoctor.collect.live import sweep
from rankdoctor.text.words import Argv

_MAX_LINE = 1 << 16
_TIME_TO_END = 2.0
# The guard reads the launch's session id, then waits for a second line. If its input ends first, rankdoctor has been
# killed, and the guard runs `sweep.py`.
_GUARD = 'read session; read _ || exec "$@" "$session"'


class Child:
    """A command that runs in its own session, without a terminal. Each line that it prints goes to `on_line`."""

    def __init__(self, argv: Argv, on_line: Callable[[bytes], None], holds_input: bool = False) -> None:
        """Start the command, or raise OSError. With `holds_input`, its standard input stays open until `close`."""
        self._on_line = on_line
        self._mark = os.urandom(8).hex()
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "sh", sys.executable, "-I", "-S", sweep.__file__, self._mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE if holds_input else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={k: v for k, v in os.environ.items() if k != "SSH_ASKPASS"}
                | {sweep.MARK: self._mark, "SSH_ASKPASS_REQUIRE": "never"},
                start_new_session=True,
            )
        except OSError:
            self._guard.communicate(b"\n\n")
            raise
        assert self._guard.stdin is not None
        with contextlib.suppress(OSError):
            self._guard.stdin.write(b"%d\n" % self._process.pid)
        self._selector = selectors.DefaultSelector()
        for pipe in (self._process.stdout, self._process.stderr):
            assert pipe is not None
            self._selector.register(pipe, selectors.EVENT_READ, bytearray())

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: BaseException | TracebackType | None) -> None:
        # After a signal there is no deadline to keep, and Open MPI takes seconds to remove its session's directories.
        self.close(sweep.TIME_TO_TIDY if raised else _TIME_TO_END / 2)

    @property
    def succeeded(self) -> bool:
        return self._process.poll() == 0

    def wait(self, seconds: float, until: Callable[[], bool] = lambda: False) -> int | None:
        """Return the exit status, or None if the command is still running after `seconds` or once `until` is true."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and not until():
            if not self._selector.get_map():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return self._process.wait(min(left, 0.1))
            # A daemon that it started, such as ssh's connection master, can keep the pipes open.
            elif not self._read(min(left, 0.1)) and self._process.poll() is not None and not self._read(0):
                return self._process.returncode
        return None

    def close(self, grace_seconds: float = _TIME_TO_END / 2) -> None:
        """End the command and all that it started. A launcher gets SIGTERM first, so that it can end its ranks."""
        if self._process.stdin is not None:
            with contextlib.suppress(OSError):
                self._process.stdin.close()
            self.wait(_TIME_TO_END * 2)
        if self._process.poll() != 0:
            sweep.warn_steps(self._mark, self._process.pid)
            with contextlib.suppress(OSError):
                self._process.terminate()
            self.wait(grace_seconds)
            for number in (signal.SIGTERM, signal.SIGKILL):
                if remaining := sweep.offspring(self._mark, self._process.pid):
                    sweep.send(number, remaining)
                    time.sleep(0.1)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_TIME_TO_END / 2)
        for key in list(self._selector.get_map().values()):
            self._end_pipe(key)
        self._selector.close()
        self._guard.communicate(b"\n")

    def _read(self, seconds: float) -> bool:
        events = self._selector.select(seconds)
        for key, _ in events:
            if not (data := os.read(key.fd, 1 << 16)):
                self._end_pipe(key)
                continue
            *lines, rest = (key.data + data).split(b"\n")
            key.data[:] = rest[-_MAX_LINE:]
            for line in lines:
                self._on_line(bytes(line))
        return bool(events)

    def _end_pipe(self, key: selectors.SelectorKey) -> None:
        if key.data:
            self._on_line(bytes(key.data))
        self._selector.unregister(key.fileobj).fileobj.close()  # type: ignore[union-attr]
