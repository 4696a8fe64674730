"""Carries one of the job's output streams to where it was going, and a copy to the explainer."""

import contextlib
import errno
import fcntl
import mmap
import os
import select
import termios
from collections import deque

from rankdoctor.commands.run.subprocesses import close, fork_worker

_BLOCK = 1 << 18
_BACKLOG = 16 << 20
"""The most bytes to queue for a slow explainer. Beyond that the explainer loses the oldest; the user never does."""
UNCOUNTED = -1
_GONE = (errno.EPIPE, errno.EIO, errno.ECONNRESET)


class Relay:
    """Copies one output stream. The job writes to `inlet`, and the explainer reads `copy`. Raises OSError.

    `inlet` is a terminal if `file` is one, and otherwise a pipe. The relay's process has its own process group, blocks
    every signal, and lives as long as anything that the job started can write.
    """

    def __init__(self, file: int) -> None:
        self._sink = os.dup(file)
        self._source, self.inlet = _terminal_like(file) if os.isatty(file) else _large_pipe()
        self.copy, feed = _large_pipe()
        ended, self._ends = os.pipe()
        self.drained, drains = os.pipe()
        """Readable once all that the job wrote before `end` has been passed on."""
        self.counter = memoryview(mmap.mmap(-1, 8)).cast("q")
        """Shared with forked processes: the number of bytes so far, or UNCOUNTED once `cat` has taken over."""
        files = (self._source, self._sink, feed, ended, drains)
        self.pid: int | None = fork_worker(lambda: _Pump(*files, self.counter).run(), files)
        close(feed, ended, drains)
        self.resize()

    def resize(self) -> None:
        if self.pid:
            with contextlib.suppress(OSError):
                fcntl.ioctl(self._source, termios.TIOCSWINSZ, fcntl.ioctl(self._sink, termios.TIOCGWINSZ, bytes(8)))

    def watch(self) -> None:
        """Replace the relay's process with `cat` if it has died. If the reader has gone, let the job find that out."""
        if not self.pid or not (ending := os.waitpid(self.pid, os.WNOHANG))[0]:
            return
        self.pid = None
        if ending[1]:
            self.counter[0] = UNCOUNTED
            close(self.drained)
            self.drained, lives = os.pipe()
            os.set_blocking(self._source, True)  # The pump has shared its setting, at which `cat` would give up.
            moves = [(os.POSIX_SPAWN_DUP2, old, new) for old, new in ((self._source, 0), (self._sink, 1), (lives, 2))]
            os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=moves, setsid=True, setsigmask=())
            close(lives)
        close(self._source, self._sink)

    def end(self) -> None:
        os.close(self._ends)


class _Pump:
    def __init__(self, source: int, sink: int, feed: int, ended: int, drains: int, counter: memoryview) -> None:
        self._counter = counter
        self._source, self._sink, self._feed, self._ended, self._drains = source, sink, feed, ended, drains
        self._waiting: deque[bytes] = deque()
        self._size = 0
        self._copying = True

    def run(self) -> None:
        os.setpgid(0, 0)
        os.set_blocking(self._feed, False)
        os.set_blocking(self._source, False)
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        poll.register(self._ended, select.POLLIN)
        poll.register(self._sink, 0)
        flowing = feeding = True
        while flowing or self._waiting:
            if feeding:
                poll.register(self._feed, select.POLLOUT if self._waiting else 0)
            ready = dict(poll.poll())
            if flowing and (self._sink in ready or (self._source in ready and self._move() is None)):
                flowing = False
                for file in (self._source, self._sink):
                    poll.unregister(file)
            if self._copying and (self._ended in ready or not flowing):
                # What a process that outlives the job goes on writing must not hold up its exit status.
                moved = 0
                while flowing and moved < 2 * _BLOCK and (more := self._move()):
                    moved += more
                self._copying = False
                poll.unregister(self._ended)
                os.close(self._drains)
            if feeding and not (feeding := self._copy(ready.get(self._feed, 0))):
                poll.unregister(self._feed)
                os.close(self._feed)
            if not feeding:
                self._waiting.clear()
                self._size = 0

    def _move(self) -> int | None:
        """Pass on one block. Return the number of bytes, or None once either side has closed."""
        try:
            data = os.read(self._source, _BLOCK)
        except BlockingIOError:
            return 0
        except OSError:  # A terminal's way of saying that nobody writes any more.
            return None
        self._counter[0] += len(data)
        left = memoryview(data)
        while left:
            try:
                left = left[os.write(self._sink, left) :]
            except BlockingIOError:
                select.select([], [self._sink], [])
            except OSError as error:
                if error.errno in _GONE:
                    return None
                break
        if data and self._copying:
            self._waiting.append(data)
            self._size += len(data) + 64
        while self._size > _BACKLOG:
            self._size -= len(self._waiting.popleft()) + 64
        return len(data) or None

    def _copy(self, events: int) -> bool:
        """Give the explainer what it can take without blocking. Return False once it has everything or has gone."""
        try:
            while self._waiting:
                data = self._waiting[0]
                count = os.write(self._feed, data)
                self._size -= count
                if count < len(data):
                    self._waiting[0] = data[count:]
                    break
                self._waiting.popleft()
                self._size -= 64
        except BlockingIOError:
            pass
        except OSError:
            return False
        return not events & select.POLLERR and (self._copying or bool(self._waiting))


def _large_pipe() -> tuple[int, int]:
    reader, writer = os.pipe()
    with contextlib.suppress(OSError):
        fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _BLOCK)
    return reader, writer


def _terminal_like(file: int) -> tuple[int, int]:
    """Open a pseudo-terminal like `file` that changes no bytes. The job keeps its real controlling terminal."""
    master, slave = os.openpty()
    modes = termios.tcgetattr(file)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    return master, slave
