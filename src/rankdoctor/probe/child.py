"""Runs a short-lived child that cannot hang the probe or outlive it."""

import contextlib
import os
import subprocess
from typing import Any, List, NamedTuple, Optional

from . import Env


class Ran(NamedTuple):
    status: Optional[int]  # None after a timeout, and 127 if the program could not be started
    out: str
    err: str
    hindrance: str = ""  # how the confinement interfered; if set, a failure says nothing about the job


# The guard acts when its input closes, which also happens if the probe is killed. It ignores TERM and USR1 because
# Slurm signals all of a step's processes.
_GUARD = (
    'trap "" TERM USR1; read pid; read _; [ -z "$pid" ] || kill -9 "-$pid"; [ -z "$1" ] || command -p rm -rf -- "$1"'
)
_guards: List["subprocess.Popen[bytes]"] = []


def run(
    argv: List[str],
    env: Env,
    seconds: float,
    cwd: Optional[str] = None,
    keep_fds: bool = False,
    scratch: str = "",
    confinement: Any = None,
) -> Ran:
    """Run `argv` with no input, under a `Confinement` if one is given, and then remove the directory `scratch`.

    `keep_fds` forwards the launcher's PMI connection, which collectives need.
    """
    guard = start_guard(scratch)
    assert guard.stdin
    try:
        child = subprocess.Popen(
            argv,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            close_fds=not keep_fds,
            start_new_session=True,
            preexec_fn=confinement.enter if confinement else None,
        )
        os.write(guard.stdin.fileno(), b"%d\n" % child.pid)
        out, err = child.communicate(timeout=max(seconds, 0.1))
        status: Optional[int] = child.returncode
    except OSError as error:
        return Ran(127, "", "{}: {}".format(argv[0], error.strerror))
    except subprocess.TimeoutExpired as late:
        status, out, err = None, late.output or b"", b""
    finally:
        _end(guard)
        _guards.remove(guard)
    ran = Ran(status, out.decode("utf-8", "replace"), err.decode("utf-8", "replace"))
    return ran._replace(hindrance=confinement.hindrance(ran.out + ran.err)) if confinement else ran


def start_guard(scratch: str) -> "subprocess.Popen[bytes]":
    """Start a process that removes `scratch` when the probe ends, however it ends."""
    nothing = subprocess.DEVNULL
    guard = subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "sh", scratch],
        env={},
        stdin=subprocess.PIPE,
        stdout=nothing,
        stderr=nothing,
        bufsize=0,
        start_new_session=True,
    )
    _guards.append(guard)
    return guard


def end_all() -> None:
    """End every child that is still running."""
    for guard in list(_guards):
        _end(guard)


def _end(guard: "subprocess.Popen[bytes]") -> None:
    assert guard.stdin
    guard.stdin.close()
    # Without a timeout, a wait in a signal handler would block on the wait that the signal interrupted.
    with contextlib.suppress(subprocess.TimeoutExpired):
        guard.wait(2)
