"""What a launcher sees at the moment when it starts."""

from typing import Literal

from msgspec import Struct

UNKNOWN = "__rankdoctor_unknown__"
"""Stands in a replayed value for the output of a substitution that was not run."""


class MpiLauncherInfo(Struct, frozen=True):
    kind: Literal["openmpi4", "openmpi5", "mpich", "intelmpi"]
    version: str = ""
    zlib: bool | None = None
    """Whether an Open MPI before version 5 was built with it."""


class Executable(Struct, frozen=True):
    """What a command word names on a host."""

    word: str
    path: str | None = None
    kind: Literal["absent", "denied", "headless", "python", "python-script", "native", "script", "unknown"] = "absent"
    """`denied`: there, but not executable. `headless`: a script that does not start with `#!`.
    `script`: of any other language. `unknown`: unreadable."""
    real_path: str | None = None
    mpi_launcher: MpiLauncherInfo | None = None
    interpreter: "Executable | None" = None
    """For a script: what its first line names."""
    build: str = ""
    """In a search for other copies: a text that identical copies share."""


class LauncherEnv(Struct, frozen=True):
    """The place in a chain of launchers at which one of them starts."""

    host: str
    cwd: str
    env: dict[str, str]
    executable: Executable
    addresses: tuple[str, ...] = ()
    """The other names that mean this host."""
    texts: dict[str, str] = {}
    """The files that were asked for and could be read, by the path as it was asked for."""
    outputs: dict[str, str] = {}
    """What the queries that were asked for printed, for those that succeeded."""


class Note(Struct, frozen=True):
    """A remark from replayed shell text.

    no-folder: a `cd` to `subject` fails. no-file: `subject` is to be sourced and is not there. source: it is,
    and has no replay yet. failed: the set-up command `subject` did.
    skipped: the line numbered `subject` was met. unreached: the text ended before its
    launch line. stopped: the shell itself gave up. traced: `subject` logs what changed on the way to the launch.
    no-script, other-script: on this host the script `subject` is not there, or is not the one that was read.
    granted: `subject` holds the variables of an allocation.
    """

    kind: str
    host: str
    subject: str = ""
    checksum: str = ""
    activates: bool = False
    """The sourced file lies in a virtual or conda environment."""
    shell: str = ""
    """The user's login shell."""
    text: str = ""
