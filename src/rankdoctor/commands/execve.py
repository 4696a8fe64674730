"""Replaces this process with a program, as a shell would start it. `exec` and `run` share this."""

import contextlib
import errno
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

NOT_LAUNCHED, NOT_EXECUTABLE, NOT_FOUND = 125, 126, 127


def given_environment() -> dict[str, str]:
    """Return the environment as this process received it. In the C locale, Python adds LC_CTYPE to `os.environ`."""
    entries = map(os.fsdecode, Path("/proc/self/environ").read_bytes().split(b"\0"))
    return {name: value for name, equals, value in (entry.partition("=") for entry in entries) if name and equals}


def execute(program: Sequence[str], env: Mapping[str, str], say: Callable[[str], None]) -> int:
    """Replace this process with a program. If it cannot be started, return the exit status that a shell would give."""
    # Python ignores both signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(program[0], list(program), env)
    except ValueError:
        say("the program's name is empty")
        return NOT_FOUND
    except OSError as error:
        if error.errno == errno.ENOEXEC:
            # A shell takes a file with no `#!` line for a script of its own.
            with contextlib.suppress(OSError):
                os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *program], env)
        say(f"{program[0]}: {error.strerror}")
        return NOT_FOUND if error.errno in (errno.ENOENT, errno.ENOTDIR) else NOT_EXECUTABLE
