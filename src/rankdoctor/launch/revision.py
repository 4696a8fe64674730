"""Lets a command carry edits to the scripts that it runs, so that a fix is checked on a copy held in memory."""

from collections.abc import Iterable
from itertools import accumulate

from rankdoctor.model.report import Edit
from rankdoctor.text.words import Argv

Edits = tuple[Edit, ...]


class Revised(str):
    """A word that speaks for its whole command. With other edits it is another word, and so another command."""

    word: str
    edits: Edits | None
    """To the files as they are on disk. None: the change that was asked for cannot be written as an edit."""

    def __new__(cls, word: str, edits: Edits | None) -> "Revised":
        revised = super().__new__(cls, word)
        revised.word, revised.edits = word, edits
        return revised

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Revised) and (self.word, self.edits) == (other.word, other.edits)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.word, self.edits))


def carrying(words: Iterable[str], edits: Edits | None) -> Argv:
    return [Revised(word, edits) if at == 0 and edits != () else word for at, word in enumerate(words)]


def parted(words: Iterable[str], earlier: Edits | None = ()) -> tuple[Argv, Edits | None]:
    """The plain words, and their edits. Those of a file take the place of the `earlier` ones for that file."""
    plain, edits = [], earlier
    for word in words:
        plain.append(word.word if isinstance(word, Revised) else word)
        if isinstance(word, Revised):
            if edits is None or word.edits is None:
                edits = None
            else:
                paths = {each.path for each in word.edits}
                edits = (*(each for each in edits if each.path not in paths), *word.edits)
    return plain, edits


def differences(path: str, host: str | None, old: str, new: str) -> Edits:
    """Edits of whole lines."""
    from difflib import SequenceMatcher

    before, after = _lines(old), _lines(new)
    return tuple(
        Edit(path, host, start + 1, 1, "".join(before[start:end]), "".join(after[first:last]), safe=False)
        for kind, start, end, first, last in SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
        if kind != "equal"
    )


def edited(path: str, text: str, edits: Edits) -> str:
    starts = [0, *accumulate(map(len, _lines(text)))]
    for edit in sorted((each for each in edits if each.path == path), key=lambda each: -each.line):
        at = starts[min(edit.line, len(starts)) - 1] + edit.column - 1
        text = text[:at] + edit.new + text[at + len(edit.old) :]
    return text


def _lines(text: str) -> list[str]:
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + [last] * bool(last)
