"""Decides `test`, `[` and `[[`, where the text alone decides them."""

import operator
import re
from collections.abc import Callable, Sequence
from enum import Enum

from rankdoctor.shell.interpret.expansion import Expander
from rankdoctor.shell.interpret.words import Word
from rankdoctor.text.traced import Traced, is_known

_COMPARES: dict[str, Callable[[int, int], bool]] = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_BINARY = ("=", "==", "!=", "=~", "<", ">", "-nt", "-ot", "-ef", *_COMPARES)


class Status(Enum):
    YES = "succeeds"
    NO = "fails"
    MAYBE = "is a question with an unknown answer"
    WORKS = "is an action, taken to succeed unless the text asks"

    @staticmethod
    def of(truth: bool | None) -> "Status":
        return Status.MAYBE if truth is None else Status.YES if truth else Status.NO

    @property
    def truth(self) -> bool | None:
        return True if self is Status.YES else False if self is Status.NO else None

    def __invert__(self) -> "Status":
        return Status.of(None if self.truth is None else not self.truth)


def single(shell: Expander, fields: Sequence[str]) -> bool | None:
    """`test` and `[`, whose words are already expanded."""
    if not all(map(is_known, fields)) or any(map(shell.reading.assumes, fields)):
        return None
    return _Test(shell, [Traced(each) for each in fields], False).value() if fields else False


def double(shell: Expander, words: Sequence[Word]) -> bool | None:
    assumptions = shell.assumptions
    truth = _Test(shell, words, True).value()
    return truth if shell.assumptions == assumptions else None


class _Test:
    def __init__(self, shell: Expander, words: Sequence[Word], doubled: bool) -> None:
        self._shell, self._words, self._doubled = shell, list(words), doubled

    def value(self) -> bool | None:
        truth = self._joined(True)
        return None if self._words else truth

    def _take(self, name: str) -> bool:
        found = self._words[:1] == [name]
        del self._words[:found]
        return found

    def _joined(self, either: bool) -> bool | None:
        """Terms with "or" between them, or else with "and"."""
        mark = ("||" if either else "&&") if self._doubled else "-o" if either else "-a"
        truths: list[bool | None] = []
        while not truths or self._take(mark):
            truths.append(self._joined(False) if either else self._term())
        return either if either in truths else None if None in truths else not either

    def _term(self) -> bool | None:
        words = self._words
        if len(words) > 2 and words[1] in _BINARY:
            return self._binary(words.pop(0), str(words.pop(0)), words.pop(0))
        if len(words) > 1 and self._take("!"):
            return None if (truth := self._term()) is None else not truth
        if len(words) > 1 and self._take("("):
            truth = self._joined(True)
            return truth if self._take(")") else None
        if not words:
            return None
        asks = len(words) > 1 and isinstance(words[0], str) and re.fullmatch(r"-[a-zA-Z]", words[0])
        question = str(words.pop(0)) if asks else "-n"
        text = self._shell.string(words.pop(0))
        if question == "-v" and text.isidentifier():
            value = self._shell.read(text, text)
            return value is not None if not isinstance(value, tuple) and is_known(value or "") else None
        return bool(text) == (question == "-n") if question in ("-n", "-z") and is_known(text) else None

    def _binary(self, first: Word, name: str, second: Word) -> bool | None:
        shell = self._shell
        left = shell.string(first)
        if name in ("=", "==", "!="):
            if not self._doubled:
                return (left == second) != (name == "!=")
            pattern = shell.pattern(second)
            return bool(pattern.match(left)) != (name == "!=") if pattern and is_known(left) else None
        if name not in _COMPARES:
            return None
        sides = [shell.calculate(each) if self._doubled else each for each in (left, shell.string(second))]
        if all(re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", each) for each in sides):
            return _COMPARES[name](*map(int, sides))
        return None
