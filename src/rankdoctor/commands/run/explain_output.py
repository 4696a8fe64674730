"""Reads the job's output while it runs, and explains it if the job fails."""

import contextlib
import fcntl
import os
import select
import signal
import stat
from collections.abc import Callable
from typing import NamedTuple

from rankdoctor.commands.run.decision import RunOptions
from rankdoctor.commands.run.relay import UNCOUNTED, Relay
from rankdoctor.commands.run.subprocesses import close, fork_worker, kill_without_waiting, say

_BLOCK = 1 << 20
_NAMES = {(1,): "<stdout>", (2,): "<stderr>", (1, 2): "<output>"}
_SECONDS_TO_EXPLAIN = 15.0


class OutputMarks(NamedTuple):
    """Numbers that change whenever the job writes."""

    relayed_bytes: list[int]
    file_sizes: list[int]


class OutputWatcher:
    """Feeds the job's output to an explainer process.

    A stream that goes to a readable file is left alone, and the file is read. Any other stream gets a `Relay`. If
    something cannot be set up, the job writes where it would have without rankdoctor.
    """

    def __init__(self, streams: list[int], options: RunOptions) -> None:
        self.relays: list[Relay] = []
        self.inlets: dict[int, int] = {}
        """The descriptors that replace the job's standard streams."""
        self.files: list[int] = []
        """The files that the job writes itself. They are kept open only for `--stall`."""
        self._pid: int | None = None
        pipes: dict[int, str] = {}
        files: dict[int, str] = {}
        # Two streams with one destination share a relay, which keeps their order.
        together = len(streams) == 2 and os.path.sameopenfile(1, 2)
        for group in [(1, 2)] if together else [(each,) for each in streams]:
            with contextlib.suppress(Exception):
                if stat.S_ISREG(os.fstat(group[0]).st_mode) and os.access(f"/proc/self/fd/{group[0]}", os.R_OK):
                    files[_reopen_for_reading(group[0])] = _NAMES[group]
                    if options.stall is not None:
                        self.files.append(os.dup(group[0]))
                else:
                    self.relays.append(relay := Relay(group[0]))
                    self.inlets |= dict.fromkeys(group, relay.inlet)
                    pipes[relay.copy] = _NAMES[group]
        with contextlib.suppress(OSError):
            status_reader, self._status_writer = os.pipe()
            self._done, done_writer = os.pipe()
            keep = [*pipes, *files, status_reader, done_writer, *options.descriptors]
            self._pid = fork_worker(lambda: _explain(pipes, files, status_reader, options), keep, "the explanation")
            close(status_reader, done_writer)
        close(*pipes, *files)

    def read_marks(self) -> OutputMarks | None:
        """Return how much the job has written, or None if its output can no longer be followed."""
        counts = [relay.counter[0] for relay in self.relays]
        if UNCOUNTED in counts:
            return None
        return OutputMarks(counts, [os.fstat(file).st_size for file in self.files])

    def explain(self, status: int, wait: Callable[[int, float], bool]) -> None:
        """Ask the explainer to report on the ended job. `wait` returns whether a file became readable in time."""
        if self._pid:
            with contextlib.suppress(OSError):
                os.write(self._status_writer, str(status).encode())
                if not wait(self._done, _SECONDS_TO_EXPLAIN):
                    kill_without_waiting(self._pid)

    def dismiss(self) -> None:
        if self._pid:
            kill_without_waiting(self._pid)


def _reopen_for_reading(file: int) -> int:
    """Open an output file for reading, at the position where the job will start to write."""
    appends = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_APPEND
    reader = os.open(f"/proc/self/fd/{file}", os.O_RDONLY)
    os.lseek(reader, os.fstat(file).st_size if appends else os.lseek(file, 0, os.SEEK_CUR), os.SEEK_SET)
    return reader


def _explain(pipes: dict[int, str], files: dict[int, str], status_reader: int, options: RunOptions) -> None:
    os.setpgid(0, 0)
    os.nice(10)
    from msgspec.structs import replace

    from rankdoctor.commands.explain import Explainer

    explainer = Explainer(options.ignored, is_one_job=True)
    ending = None
    while pipes or ending is None:
        watched = [*pipes, status_reader] if ending is None else [*pipes]
        ready, _, _ = select.select(watched, [], [], 2.0 if files else None)
        if status_reader in ready and not (ending := os.read(status_reader, 200).decode()):
            return
        for pipe in {*ready} & pipes.keys():
            if data := os.read(pipe, _BLOCK):
                explainer.feed(pipes[pipe], data)
            else:
                del pipes[pipe]
        for file, name in files.items():
            while data := os.read(file, _BLOCK):
                explainer.feed(name, data)
    if not (status := int(ending)):
        assert options.keep_attempts
        options.keep_attempts(explainer.report(failed=False).attempts)
        return
    if status < 0:
        # The line that a shell would have added to the log.
        explainer.feed("<exit status>", f"{signal.strsignal(-status)}\n".encode())
    report = replace(explainer.report(failed=True), outcome="failed")
    how = f"ended with status {status}" if status > 0 else f"died of signal {-status} ({signal.strsignal(-status)})"
    say(f"the job {how}; from its output:")
    with contextlib.suppress(OSError):
        options.write(report, explainer.manuals(report))
