"""Evaluates `test`, `[` and `[[`, when the text alone decides the result."""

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
    """The exit status of a command, as far as it is known."""

    YES = "succeeds"
    NO = "fails"
    MAYBE = "is a test with an unknown result"
    WORKS = "is an action, assumed to succeed unless the script tests it"

    @staticmethod
    def of(truth: bool | None) -> "Status":
        if truth is None:
            return Status.MAYBE
        return Status.YES if truth else Status.NO

    @property
    def truth(self) -> bool | None:
        return True if self is Status.YES else False if self is Status.NO else None

    def __invert__(self) -> "Status":
        return Status.of(None if self.truth is None else not self.truth)


def single(shell: Expander, fields: Sequence[str]) -> bool | None:
    """Evaluate `test` or `[`, whose words are already expanded. Return None if the result is unknown."""
    if not all(map(is_known, fields)) or any(map(shell.reading.assumes, fields)):
        return None
    return _Test(shell, [Traced(each) for each in fields], False).value() if fields else False


def double(shell: Expander, words: Sequence[Word]) -> bool | None:
    """Evaluate `[[`. Return None if the result is unknown or depends on an assumed default."""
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

    def _joined(self, is_or: bool) -> bool | None:
        """Evaluate terms that are joined by "or" if `is_or`, and otherwise by "and"."""
        or_mark, and_mark = ("||", "&&") if self._doubled else ("-o", "-a")
        truths: list[bool | None] = []
        while not truths or self._take(or_mark if is_or else and_mark):
            truths.append(self._joined(False) if is_or else self._term())
        # One true term decides an "or", and one false term decides an "and".
        if is_or in truths:
            return is_or
        return None if None in truths else not is_or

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
        has_flag = len(words) > 1 and isinstance(words[0], str) and re.fullmatch(r"-[a-zA-Z]", words[0])
        flag = str(words.pop(0)) if has_flag else "-n"
        text = self._shell.string(words.pop(0))
        if flag == "-v" and text.isidentifier():
            value = self._shell.read(text, text)
            return value is not None if not isinstance(value, tuple) and is_known(value or "") else None
        return bool(text) == (flag == "-n") if flag in ("-n", "-z") and is_known(text) else None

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
