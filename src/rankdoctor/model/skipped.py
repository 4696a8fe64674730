"""Shell commands that a check does not run, and what they could have created."""

from typing import Literal

from msgspec import Struct

Makes = Literal["nothing", "named", "packages", "files", "software", "variables"]
"""What a command can create, from least to most.

nothing: no file or variable.
named: only its outputs.
packages: its outputs, and programs, libraries and Python packages where an installer puts them.
files: any file or directory, but no software.
software: any of these.
variables: any of these, and it also changes the shell's variables.
"""

Thing = Literal["directory", "file", "software", "variable"]

FAILURES = ("no-folder", "no-file", "no-script", "failed")
"""A replay uses these kinds of Note to say that a set-up line failed.

The `text` of such a note is `LEVEL.COUNT DIRECTORY`: the number of launchers before the shell, the number of its
skipped lines before the failure, and its working directory. A part is empty if it is not known.
"""


class Output(Struct, frozen=True):
    """A path that a command writes to."""

    pattern: str
    """In this path, `*` matches any text, `${NAME}` is a variable that the shell inherits, and `${NAME?}` is one whose
    value is not known.
    """
    kind: Literal["text", "file", "directory", "tree", "mode"]
    """text: a file that a redirection or `tee` writes.
    tree: a file, or a directory with anything in it.
    mode: nothing is created, but the permissions change."""
    if_unset: tuple[str, ...] = ("*",)
    """If the pattern is one inherited variable, the script builds these paths from it when it is empty."""
    if_new: bool = False
    """The path is written only if no directory has that name yet, like the target of `cp -r`."""


class Skipped(Struct, frozen=True):
    """A command that is not run. Its arguments and here-documents are not kept, since they may hold credentials."""

    program: str
    path: str | None = None
    """The command is in this script or sourced file. None means text from the command line."""
    line: int = 1
    makes: Makes = "nothing"
    outputs: tuple[Output, ...] = ()
    fans_out: bool = False
    """The command may start processes on other nodes."""
    order: int = -1
    """This many statements of its script are skipped before it. It is -1 in a function or a sourced file."""
    follows: tuple[str, ...] = ()
    """In a function or a sourced file, these are the subjects of the set-up that had already failed by then."""

    @property
    def label(self) -> str:
        """Return the name that a report uses for the command."""
        if self.path:
            return f"`{self.program}` at {self.path}:{self.line}"
        return f"`{self.program}` on line {self.line} of the shell text"
