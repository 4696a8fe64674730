"""What a launcher sees at the moment when it starts."""

from typing import Literal

from msgspec import Struct

UNKNOWN = "__rankdoctor_unknown__"
"""In a replayed value, this replaces the output of a command substitution that was not run."""


class MpiLauncherInfo(Struct, frozen=True):
    kind: Literal["openmpi4", "openmpi5", "mpich", "intelmpi"]
    version: str = ""
    zlib: bool | None = None
    """This says whether an Open MPI before version 5 was built with zlib."""


class Executable(Struct, frozen=True):
    """What a command word names on a host."""

    word: str
    path: str | None = None
    kind: Literal["absent", "denied", "headless", "python", "python-script", "native", "script", "unknown"] = "absent"
    """`denied` exists but is not executable.

    `headless` is a script without a `#!` line. `script` is a script in any language but Python. `unknown` cannot be
    read.
    """
    real_path: str | None = None
    mpi_launcher: MpiLauncherInfo | None = None
    interpreter: "Executable | None" = None
    """For a script, this is the program that its first line names."""
    build: str = ""
    """In a search for other copies, identical copies have the same value here."""


class LauncherEnv(Struct, frozen=True):
    """The host, directory and environment in which one launcher of a chain starts."""

    host: str
    cwd: str
    env: dict[str, str]
    executable: Executable
    addresses: tuple[str, ...] = ()
    """These other names also refer to this host."""
    texts: dict[str, str] = {}
    """This holds the requested files that could be read, keyed by the path as it was requested."""
    outputs: dict[str, str] = {}
    """This holds the output of the requested queries that succeeded."""


class Note(Struct, frozen=True):
    """Something that happened while shell text was replayed. `kind` is one of:

    no-folder: a `cd` to `subject` failed.
    inside: the launch line runs in `subject`, which a skipped line makes. It is empty if the script has left that.
    no-file: the file `subject` should be sourced, but does not exist.
    no-input: the launch line's standard input is the file `subject`, which does not exist.
    source: the file `subject` should be sourced and exists, but has not been replayed yet.
    failed: the set-up command `subject` failed.
    modules: a `module` command failed, and `subject` holds the module system's variables.
    skipped: the replay reached the skipped line numbered `subject`.
    unreached: the text ended before its launch line.
    stopped: the shell itself exited.
    traced: `subject` records what changed on the way to the launch.
    no-script: the script `subject` does not exist on this host.
    other-script: the script `subject` on this host differs from the one that was read.
    granted: `subject` holds the variables of an allocation.
    """

    kind: str
    host: str
    subject: str = ""
    checksum: str = ""
    activates: bool = False
    """The sourced file is in a virtual or conda environment."""
    shell: str = ""
    """This is the user's login shell."""
    text: str = ""
