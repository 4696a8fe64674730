"""Finds and ends what a launch has started on this host.

As a program, `sweep.py MARK SESSION`, it does so for a rankdoctor that was killed. It uses the standard library alone.
"""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

MARK = "RANKDOCTOR_LAUNCH"
TIME_TO_TIDY = 8.0
"""The seconds that a launcher gets to clean up after it has been asked to end."""
_TIME_FOR_STEPS = 2.0


def offspring(mark: str, session: int) -> list[int]:
    """Return the live processes in the launch's session, and those that left the session but carry its mark."""
    found = []
    entry = f"{MARK}={mark}\0".encode()
    for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
        with contextlib.suppress(OSError):
            is_own = os.getsid(pid) == session or entry in Path(f"/proc/{pid}/environ").read_bytes()
            if is_own and Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append(pid)
    return found


def send(number: int, pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def warn_steps(mark: str, session: int) -> None:
    """Let the probes in Slurm steps clean up. On SIGTERM srun kills a step outright, but it forwards SIGUSR1.

    The srun that holds an allocation is left out: an unresponsive node would keep it from handling the SIGTERM that
    follows.
    """

    def sruns() -> list[int]:
        return [pid for pid in offspring(mark, session) if _is_step(pid)]

    send(signal.SIGUSR1, sruns())
    deadline = time.monotonic() + _TIME_FOR_STEPS
    while sruns() and time.monotonic() < deadline:
        time.sleep(0.05)


def _is_step(pid: int) -> bool:
    try:
        program, _, arguments = Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")
    except OSError:
        return False
    return os.path.basename(program) == b"srun" and b"rankdoctor holds job" not in arguments


def _after_a_kill(mark: str, session: int) -> None:
    """End the launch's processes. Wait first, since an allocation's holder releases it once its input has ended."""
    for seconds, number in ((2.0, signal.SIGTERM), (TIME_TO_TIDY, signal.SIGKILL)):
        deadline = time.monotonic() + seconds
        while offspring(mark, session) and time.monotonic() < deadline:
            time.sleep(0.1)
        warn_steps(mark, session)
        send(number, offspring(mark, session))


if __name__ == "__main__":
    _after_a_kill(sys.argv[1], int(sys.argv[2] or -1))
