"""Starts the job and mirrors it: this process forwards signals, stops when it stops, and exits as it exits."""

import contextlib
import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from rankdoctor.commands.execve import NOT_LAUNCHED, execute
from rankdoctor.commands.run.explain_output import OutputWatcher
from rankdoctor.commands.run.subprocesses import (
    allow_tracing_by,
    close,
    is_readable,
    redirect_to_null,
    say,
    signal_on_parent_exit,
)
from rankdoctor.text.words import Argv

ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_FROM_KERNEL = 0x80
_SIGNAL_DELAY = 0.02
"""A scheduler signals a job's processes one by one. It has reached them all by then."""


def hold_signals() -> set[int]:
    """Block all signals and return the old mask. Their dispositions stay as the job should inherit them."""
    return {*signal.pthread_sigmask(signal.SIG_BLOCK, _CATCHABLE)}


class Job:
    """The running job. It shares this process's group, session, input and terminal. `mask` is from `hold_signals`."""

    def __init__(
        self, command: Argv, env: Mapping[str, str], mask: set[int], watcher: OutputWatcher, is_inspected: bool
    ) -> None:
        self.interrupted = False
        """Somebody asked it to end."""
        self._watcher = watcher
        self._asked_to_stop, self._stopped_by = False, 0
        failure, fails = os.pipe()
        parent = os.getpid()
        self.pid = os.fork()
        if not self.pid:
            status = NOT_LAUNCHED
            try:
                signal_on_parent_exit(parent, signal.SIGKILL)
                if is_inspected:
                    allow_tracing_by(parent)
                for stream, inlet in watcher.inlets.items():
                    os.dup2(inlet, stream)
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                status = execute(command, env, say)
                os.write(fails, b"!")
            finally:
                os._exit(status)
        self._failure = failure
        self._witness = _SignalWitness()
        with contextlib.suppress(OSError):
            close(fails, *{*watcher.inlets.values()})
            redirect_to_null(0)
            redirect_to_null(1)

    @property
    def started(self) -> bool:
        """Tell whether the program could be executed. Call this after it has ended."""
        return not (is_readable(self._failure, 0) and os.read(self._failure, 1))

    def wait(self) -> int:
        """Wait for the job, and return its exit status or the negated number of the signal that killed it."""
        while True:
            pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                self._witness.end()
                while signal.sigtimedwait(ENDING, 0):
                    self.interrupted = True
                return os.waitstatus_to_exitcode(status)
            if pid:
                self._stopped_by = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else 0
            # A bare SIGSTOP is a debugger's or a scheduler's, which would wake only the job.
            if self._stopped_by in _STOPPING or (self._stopped_by and self._asked_to_stop):
                _raise_with_default_action(self._stopped_by)
                self._asked_to_stop, self._stopped_by = False, 0
            received = signal.sigwaitinfo(_CATCHABLE)
            with contextlib.suppress(Exception):
                self._forward(received)

    def _forward(self, received: signal.struct_siginfo) -> None:
        """Forward a signal to the job, unless the job has received it too."""
        number = received.si_signo
        self.interrupted |= number in ENDING
        self._asked_to_stop = number in _STOPPING or (self._asked_to_stop and number != signal.SIGCONT)
        for relay in self._watcher.relays:
            relay.watch()
            if number in (signal.SIGWINCH, signal.SIGCONT):
                relay.resize()
        if number == signal.SIGCHLD or received.si_pid == os.getpid():
            return
        typed = received.si_code == _FROM_KERNEL and number in {signal.SIGINT, signal.SIGQUIT, *_STOPPING}
        # A second SIGINT makes srun and mpirun abort, so nothing is sent twice, except a change of window size.
        shared = number != signal.SIGWINCH and (self._witness.saw(number) or typed)
        if not shared or os.getpgid(self.pid) != os.getpgrp():
            os.kill(self.pid, number)

    def until(self, file: int, seconds: float) -> bool:
        """Tell whether `file` becomes readable in time, after the job has ended. A terminating signal ends the wait."""
        deadline = time.monotonic() + seconds
        while not is_readable(file, 0.05):
            if time.monotonic() > deadline or signal.sigtimedwait(ENDING, 0):
                self.interrupted = True
                return False
        return True


class _SignalWitness:
    """Distinguishes a signal to the whole group or cgroup, which the job got too, from one to this process alone.

    It is an idle `cat` beside the job, with every signal blocked. A signal that is pending there was sent to all.
    """

    def __init__(self) -> None:
        self._seen = 0
        self._process = self._start()

    @staticmethod
    def _start() -> "subprocess.Popen[bytes] | None":
        nothing = subprocess.DEVNULL
        try:
            return subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=nothing, stderr=nothing, env={})
        except OSError:
            return None

    def saw(self, number: int) -> bool:
        bit = 1 << (number - 1)
        if not (self._seen | self._pending()) & bit:
            time.sleep(_SIGNAL_DELAY)
        if self._pending():
            fresh = self._start()
            self._seen |= self._pending()
            self.end()
            self._process = fresh
        saw, self._seen = bool(self._seen & bit), self._seen & ~bit
        return saw

    def _pending(self) -> int:
        with contextlib.suppress(OSError):
            if self._process and (
                found := re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{self._process.pid}/status").read_text())
            ):
                return int(found[1], 16)
        return 0

    def end(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()


def _raise_with_default_action(number: int) -> None:
    """Let a signal do to this process what it does by default."""
    if number in _CATCHABLE:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def end_as(status: int) -> NoReturn:
    """Exit with a status that `Job.wait` gave, or die of the same signal."""
    if status < 0:
        # A core of this process would overwrite the job's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _raise_with_default_action(-status)
    os._exit(status if status >= 0 else 128 - status)
