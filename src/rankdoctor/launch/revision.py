"""A revised launch: a command, and edits to the scripts that it runs.

The edits are applied to copies in memory, so a fix can be checked without changing any file.
"""

from itertools import accumulate
from typing import NamedTuple

from rankdoctor.model.report import Edit, Fix

Edits = tuple[Edit, ...]


class UnwritableFix(Fix, frozen=True):
    """A fix that needs a change to a script which cannot be written as an edit. It can only be offered as advice."""


class Revision(NamedTuple):
    command: tuple[str, ...]
    edits: Edits | None = ()
    """Edits to the files as they are on disk, or None if the change cannot be written as an edit."""

    def as_fix(self, title: str) -> Fix:
        if self.edits is None:
            return UnwritableFix(title, command=self.command)
        return Fix(title, edits=self.edits, command=self.command or None)


def superseded(earlier: Edits | None, later: Edits | None) -> Edits | None:
    """Combine two sets of edits. For a file that both change, the later edits replace the earlier ones."""
    if earlier is None or later is None:
        return None
    paths = {edit.path for edit in later}
    return (*(edit for edit in earlier if edit.path not in paths), *later)


def differences(path: str, host: str | None, old: str, new: str) -> Edits:
    """Return the whole-line edits that turn the text `old` into `new`."""
    from difflib import SequenceMatcher

    before, after = _lines(old), _lines(new)
    return tuple(
        Edit(path, host, start + 1, 1, "".join(before[start:end]), "".join(after[first:last]), safe=False)
        for kind, start, end, first, last in SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
        if kind != "equal"
    )


def edited(path: str, text: str, edits: Edits) -> str:
    """Return the text of the file `path` with its edits applied."""
    starts = [0, *accumulate(map(len, _lines(text)))]
    for edit in sorted((each for each in edits if each.path == path), key=lambda each: -each.line):
        at = starts[min(edit.line, len(starts)) - 1] + edit.column - 1
        text = text[:at] + edit.new + text[at + len(edit.old) :]
    return text


def _lines(text: str) -> list[str]:
    """Split at `\\n` only, keeping the line ends."""
    *whole, last = text.split("\n")
    lines = [f"{line}\n" for line in whole]
    return [*lines, last] if last else lines
