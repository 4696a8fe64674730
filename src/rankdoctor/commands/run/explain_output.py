"""Reads the job's output while it runs, and explains it if the job fails."""

import contextlib
import fcntl
import os
import select
import signal
import stat
from collections.abc import Callable

from rankdoctor.commands.run.decision import Wishes
from rankdoctor.commands.run.relay import Relay
from rankdoctor.commands.run.subprocesses import aside, close, dismiss, say

_BLOCK = 1 << 20
_NAMES = {(1,): "<stdout>", (2,): "<stderr>", (1, 2): "<output>"}
_SECONDS_TO_EXPLAIN = 15.0


class Aftermath:
    """A stream that goes to a readable file stays the job's own, and the file is read. Any other has a Relay.

    What cannot be set up is done without: the job then writes where it would have.
    """

    def __init__(self, streams: list[int], wishes: Wishes) -> None:
        self.relays: list[Relay] = []
        self.inlets: dict[int, int] = {}
        """What the job gets in the place of its standard streams."""
        self._pid: int | None = None
        pipes: dict[int, str] = {}
        files: dict[int, str] = {}
        # Two that go to one place share a relay, and so keep their order.
        together = len(streams) == 2 and os.path.sameopenfile(1, 2)
        for group in [(1, 2)] if together else [(each,) for each in streams]:
            with contextlib.suppress(Exception):
                if stat.S_ISREG(os.fstat(group[0]).st_mode) and os.access(f"/proc/self/fd/{group[0]}", os.R_OK):
                    files[_reopened(group[0])] = _NAMES[group]
                else:
                    self.relays.append(relay := Relay(group[0]))
                    self.inlets |= dict.fromkeys(group, relay.inlet)
                    pipes[relay.copy] = _NAMES[group]
        with contextlib.suppress(OSError):
            told, self._tells = os.pipe()
            self._done, does = os.pipe()
            keep = [*pipes, *files, told, does, *wishes.descriptors]
            self._pid = aside(lambda: _explain(pipes, files, told, wishes), keep, "the explanation")
            close(told, does)
        close(*pipes, *files)

    def explain(self, status: int, wait: Callable[[int, float], bool]) -> None:
        """`wait` gives whether a file became readable in time."""
        if self._pid:
            with contextlib.suppress(OSError):
                os.write(self._tells, str(status).encode())
                if not wait(self._done, _SECONDS_TO_EXPLAIN):
                    dismiss(self._pid)

    def dismiss(self) -> None:
        if self._pid:
            dismiss(self._pid)


def _reopened(file: int) -> int:
    """For reading, from where the job will start to write."""
    appends = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_APPEND
    reader = os.open(f"/proc/self/fd/{file}", os.O_RDONLY)
    os.lseek(reader, os.fstat(file).st_size if appends else os.lseek(file, 0, os.SEEK_CUR), os.SEEK_SET)
    return reader


def _explain(pipes: dict[int, str], files: dict[int, str], told: int, wishes: Wishes) -> None:
    os.setpgid(0, 0)
    os.nice(10)
    from rankdoctor.commands.explain import Explainer

    explainer = Explainer(wishes.ignored)
    ending = None
    while pipes or ending is None:
        ready, _, _ = select.select([*pipes, *[told] * (ending is None)], [], [], 2.0 if files else None)
        if told in ready and not (ending := os.read(told, 200).decode()):
            return
        for pipe in {*ready} & pipes.keys():
            if data := os.read(pipe, _BLOCK):
                explainer.feed(pipes[pipe], data)
            else:
                del pipes[pipe]
        for file, name in files.items():
            while data := os.read(file, _BLOCK):
                explainer.feed(name, data)
    if (status := int(ending)) < 0:
        # The line that a shell would have added to the log.
        explainer.feed("<exit status>", f"{signal.strsignal(-status)}\n".encode())
    report = explainer.report(failed=True)
    how = f"ended with status {status}" if status > 0 else f"died of signal {-status} ({signal.strsignal(-status)})"
    say(f"the job {how}; from its output:")
    with contextlib.suppress(OSError):
        wishes.write(report, explainer.manuals(report))
