"""Runs rankdoctor's own work in child processes, so that no crash or hang in it affects the job's parent."""

import contextlib
import ctypes
import os
import select
import signal
import sys
from collections.abc import Callable, Collection

from rankdoctor.render.safe import printable

_SET_PARENT_DEATH_SIGNAL = 1
_SET_PTRACER = 0x59616D61


def say(text: str) -> None:
    """Print a line on standard error, if that can be written."""
    with contextlib.suppress(OSError):
        os.write(2, f"rankdoctor: {printable(text)}\n".encode(errors="backslashreplace"))


def close(*files: int) -> None:
    for file in files:
        os.close(file)


def redirect_to_null(file: int) -> None:
    """Point a standard stream at /dev/null, so that its descriptor stays taken."""
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, file)
    os.close(nothing)


def is_readable(file: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(file, select.POLLIN)
    return bool(poll.poll(max(seconds, 0) * 1000))


def signal_on_parent_exit(parent: int, number: int) -> None:
    """Ask the kernel to send this process a signal when its parent exits, for whatever reason."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, number, 0, 0, 0)
    if os.getppid() != parent:
        signal.raise_signal(number)


def allow_tracing_by(pid: int) -> None:
    """Tell Yama to let `pid` and its descendants read this process. That outlasts an exec, but not a fork."""
    ctypes.CDLL(None).prctl(_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)


def fork_worker(work: Callable[[], None], keep: Collection[int], what: str | None = None) -> int:
    """Run `work` in a new process, and return its pid. Of the open files it inherits only `keep`.

    `what` names the work in an error message. If it is given, all that the process prints goes to standard error.
    """
    if pid := os.fork():
        return pid
    status = 1
    try:
        redirect_to_null(0)
        if not what:
            redirect_to_null(2)
        os.dup2(2, 1)
        for file in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, *keep}:
            with contextlib.suppress(OSError):
                os.close(file)
        sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
        work()
        sys.stdout.flush()
        status = 0
    except Exception as error:
        say(f"{what} failed, which says nothing about the job: {type(error).__name__}: {error}")
    finally:
        os._exit(status)


def kill_without_waiting(pid: int) -> None:
    """End a process without waiting for it, since one that hangs in a file system cannot even be killed."""
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, os.WNOHANG)
