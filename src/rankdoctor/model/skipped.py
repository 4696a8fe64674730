"""Shell commands that a check does not run, and what they could have created."""

from typing import Literal

from msgspec import Struct

Makes = Literal["nothing", "named", "packages", "files", "software", "variables"]
"""What a command can create, from least to most.

named: its outputs alone. packages: those, and programs, libraries and Python packages where an installer puts them.
files: any file or directory, but no software. software: any of these. variables: it also changes the shell's variables.
"""

Thing = Literal["directory", "file", "software", "variable"]

FAILURES = ("no-folder", "no-file", "no-script", "failed")
"""The kinds of Note by which a replay says that a line of set-up did not work.

The `text` of such a note is `LEVEL.COUNT DIRECTORY`: how many launchers stand before the shell, how many of its
skipped lines come before the failure, and where it was. Either part is empty if it is not known.
"""


class Output(Struct, frozen=True):
    """A destination of a command."""

    pattern: str
    """A path, in which `*` stands for any text, `${NAME}` for a variable that the shell inherits, and `${NAME?}` for
    one whose value is not known."""
    kind: Literal["text", "file", "directory", "tree", "mode"]
    """text: a file that a redirection or `tee` writes. tree: a file, or a directory with anything in it.
    mode: nothing is created, and the permissions change."""
    if_unset: tuple[str, ...] = ("*",)
    """Where the pattern is one inherited variable: the paths that the script builds from it, if it is empty."""
    if_new: bool = False
    """It is written only if no directory has that name yet, like the target of `cp -r`."""


class Skipped(Struct, frozen=True):
    """A command that is not run. Its arguments and here-documents are not kept, since they may hold credentials."""

    program: str
    path: str | None = None
    """The script or sourced file that holds it; None for text from the command line."""
    line: int = 1
    makes: Makes = "nothing"
    outputs: tuple[Output, ...] = ()
    fans_out: bool = False
    """It may start processes on other nodes."""
    order: int = -1
    """How many statements of its script are skipped before it; -1 in a function or a sourced file."""
    follows: tuple[str, ...] = ()
    """In a function or a sourced file: the subjects of the set-up that had already failed when it was met."""

    @property
    def label(self) -> str:
        """How a report names it."""
        if self.path:
            return f"`{self.program}` at {self.path}:{self.line}"
        return f"`{self.program}` on line {self.line} of the shell text"
