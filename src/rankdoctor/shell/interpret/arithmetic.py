"""Evaluates shell arithmetic. An unknown number is represented by the range of its possible values."""

import operator
import re
from collections.abc import Callable

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.interpret.text import NotUnderstood
from rankdoctor.text.traced import Traced

Bounds = tuple[int, int] | None
"""The least and the greatest value; None if they are not known."""

_TOKEN = re.compile(r"\w+(?:#\w+|\[[^][]*\])?|\+\+|--|\*\*|&&|\|\||<<=?|>>=?|[-+*/%&|^<>=!]=|\S")
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %", "**")
_PRECEDENCE = {name: level for level, names in enumerate(_LEVELS) for name in names.split()}
_ASSIGNS = re.compile(r"([-+*/%&|^]|<<|>>)?=")


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": _quotient,
    "%": lambda left, right: left - right * _quotient(left, right),
    "**": operator.pow, "<<": operator.lshift, ">>": operator.rshift,
    "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
    "&&": lambda left, right: bool(left and right), "||": lambda left, right: bool(left or right),
}  # fmt: skip


def exact(bounds: Bounds) -> int | None:
    """Return the value if it is known exactly, or None."""
    return bounds[0] if bounds and bounds[0] == bounds[1] else None


def apply(name: str, left: Bounds, right: Bounds) -> Bounds:
    """Apply a binary operator to two ranges."""
    if name == "%" and left is None:
        # A number that is unknown is taken to be a count or an id, and so not to be negative.
        left = (0, 2**62)
    if left is None or right is None or (name in ("/", "%") and right[0] <= 0 <= right[1]):
        return None
    if name in ("**", "<<", ">>") and not 0 <= right[0] <= right[1] < 64:
        return None
    if exact(left) is None or exact(right) is None:
        if name == "%" and left[0] >= 0 and right[0] > 0:
            return 0, min(left[1], right[1] - 1)
        if name not in ("+", "-", "*", "/"):
            return None
    results = [int(_OPERATORS[name](a, b)) for a in left for b in right]
    return (min(results), max(results)) if all(abs(each) < 2**63 for each in results) else None


class Expression:
    """One arithmetic expression. `read` returns the value of a variable or an UNKNOWN, and `write` assigns one."""

    def __init__(self, text: Traced, read: Callable[[Traced], Bounds], write: Callable[[str, Bounds], None]) -> None:
        self._text, self._read, self._write = text, read, write
        self._tokens = list(_TOKEN.finditer(text))
        self._names = [*(each[0] for each in self._tokens), "", ""]
        self._at = 0
        self._conditional = False

    def value(self) -> Bounds:
        try:
            result = self._sequence() if self._tokens else (0, 0)
        except NotUnderstood:
            return None
        return result if self._at == len(self._tokens) else None

    def _take(self, *names: str) -> str | None:
        if (name := self._names[self._at]) not in names:
            return None
        self._at += 1
        return name

    def _store(self, name: str, value: Bounds) -> Bounds:
        self._write(name, None if self._conditional else value)
        return value

    def _sequence(self) -> Bounds:
        result = self._assignment()
        while self._take(","):
            result = self._assignment()
        return result

    def _assignment(self) -> Bounds:
        name, following = self._names[self._at : self._at + 2]
        if found := _ASSIGNS.fullmatch(following):
            self._at += 2
            old, new = self._read(Traced(name)) if found[1] else None, self._assignment()
            return self._store(name, apply(found[1], old, new) if found[1] else new)
        condition = self._binary(0)
        if not self._take("?"):
            return condition
        self._conditional = True
        yes, _, no = self._sequence(), self._take(":"), self._assignment()
        if exact(condition) is None:
            return None
        return yes if exact(condition) else no

    def _binary(self, least: int) -> Bounds:
        left = self._unary()
        while (level := _PRECEDENCE.get(name := self._names[self._at], -1)) >= least:
            self._at += 1
            self._conditional |= name in ("&&", "||")
            left = apply(name, left, self._binary(level + (name != "**")))
        return left

    def _unary(self) -> Bounds:
        if sign := self._take("++", "--"):
            name = self._names[self._at]
            value = self._unary()
            return self._store(name, apply(sign[0], value, (1, 1))) if name.isidentifier() else value
        if sign := self._take("+", "-", "!", "~"):
            start = -1 if sign == "~" else 0
            return apply({"!": "==", "~": "-"}.get(sign, sign), (start, start), self._unary())
        if self._take("("):
            value = self._sequence()
            if not self._take(")"):
                raise NotUnderstood
            return value
        name = self._names[self._at]
        if not re.match(r"\w", name):
            raise NotUnderstood
        token = self._text.cut(*self._tokens[self._at].span())
        self._at += 1
        if name[0].isdigit() or (UNKNOWN in name and name != UNKNOWN):
            return number(name)
        value = self._read(token)
        if sign := self._take("++", "--"):
            self._store(name, apply(sign[0], value, (1, 1)))
        return value


def number(text: str) -> Bounds:
    """Parse an integer literal in decimal, octal, hexadecimal or `BASE#DIGITS` form."""
    base, _, digits = text.rpartition("#")
    try:
        value = int(digits, int(base) if base else 16 if text[:2].lower() == "0x" else 8 if text[0] == "0" else 10)
    except ValueError:
        return None
    return (value, value) if value < 2**63 and "_" not in text else None
