"""Replaces this process with a program, as a shell would start it. `exec` and `run` share this."""

import contextlib
import errno
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

NOT_LAUNCHED, NOT_EXECUTABLE, NOT_FOUND = 125, 126, 127


def given_environment() -> dict[str, str]:
    """`os.environ` already holds the LC_CTYPE that Python gives itself in the C locale."""
    entries = map(os.fsdecode, Path("/proc/self/environ").read_bytes().split(b"\0"))
    return {name: value for name, equals, value in (entry.partition("=") for entry in entries) if name and equals}


def execute(program: Sequence[str], env: Mapping[str, str], say: Callable[[str], None]) -> int:
    """Returns only if the program was not started, with the exit status."""
    # Python ignores both for its own sake, and that would outlast the exec.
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
