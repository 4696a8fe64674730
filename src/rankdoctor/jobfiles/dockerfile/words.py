"""Quotes and substitutions in an instruction, as BuildKit reads them (frontend/dockerfile/shell/lex.go)."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.traced import Traced, is_known, joined, standing_for

_LONGEST = 32 * 1024
"""A longer value is treated as unknown, because `$A$A` can double a value on every line."""
_LONGEST_TRACED = 1024
_BRACED = r"\$\{(?P<braced>\w+)(?P<operator>:?[-+?=]|##?|%%?|//?)?(?P<operand>(?:[^{}]|\{[^{}]*\})*)\}"
_SUBSTITUTION = rf"\$(?P<bare>[A-Za-z_]\w*)|{_BRACED}"
_IN_SHELL = re.compile(rf"\\.|{_SUBSTITUTION}")


class Lexer:
    """Splits and expands the text of an instruction.

    In `values`, an ARG without a default is None. A name that is not in `values` may be set by the base image.
    """

    def __init__(self, values: Mapping[str, str | None], escape: str) -> None:
        self.values, self.escape = values, escape

    def split(self, text: Traced) -> list[Traced]:
        """Split the text into words, without unquoting or expanding them."""
        escaped = re.escape(self.escape) + "."
        word = rf"""(?:{escaped}|"(?:{escaped}|[^"{re.escape(self.escape)}])*"|'[^']*'|\$\{{[^}}]*\}}|\S)+"""
        return [text.cut(*found.span()) for found in re.finditer(word, text)]

    def value(self, text: Traced) -> Traced:
        """Return a word with its quotes removed and its variables expanded."""
        parts: list[str] = []
        at, quote = 0, ""
        special = re.compile(rf"""["']|{re.escape(self.escape)}.|{_SUBSTITUTION}""")
        while found := special.search(text, at):
            mark = found[0]
            parts.append(text.cut(at, found.start()))
            at = found.end()
            if mark == "'" and not quote:
                end = text.find("'", at) % (len(text) + 1)
                parts.append(text.cut(at, end))
                at = min(end + 1, len(text))
            elif mark == '"':
                quote = "" if quote else mark
            elif mark[0] == "$":
                parts.append(self._substituted(text, found))
            else:
                dropped = mark != "'" and (not quote or mark[1] in ('"', "$", self.escape))
                parts.append(text.cut(found.start() + dropped, at))
        return _bounded([*parts, text.cut(at)], text)

    def in_shell(self, text: Traced) -> Traced:
        """Return shell text with the known variables substituted."""
        parts, at = [], 0
        for found in _IN_SHELL.finditer(text):
            if found[0][0] == "$" and is_known(value := self._substituted(text, found)):
                parts += [text.cut(at, found.start()), value]
                at = found.end()
        return _bounded([*parts, text.cut(at)], text) if parts else text

    def _substituted(self, text: Traced, found: re.Match[str]) -> str:
        name, operator = found["bare"] or found["braced"], found["operator"] or ""
        unknown = standing_for(UNKNOWN, text.cut(*found.span()))
        if name not in self.values or (found["operand"] and not operator):
            return unknown
        value = self.values[name]
        if operator[-1:] in ("-", "+", "=") and value != UNKNOWN:
            is_set = bool(value) if operator[0] == ":" else value is not None
            operand = self.value(text.cut(*found.span("operand")))
            if operator[-1] == "+":
                return operand if is_set else ""
            return (value or "") if is_set else operand
        if value is None:
            return unknown
        if operator[-1:] in ("", "?"):
            return value if len(value) <= _LONGEST_TRACED else standing_for(value, unknown)
        if not is_known(value + (pattern := self.value(text.cut(*found.span("operand"))))):
            return unknown
        return standing_for(_rewritten(value, operator, pattern), unknown)


def _rewritten(value: str, operator: str, pattern: str) -> str:
    """Apply a `#`, `%` or `/` operator to a value."""
    if operator[0] == "/":
        old, _, new = pattern.partition("/")
        return UNKNOWN if set(old) & set("*?") else value.replace(old, new, 1 if operator == "/" else -1)
    lengths = range(len(value) + 1)
    for length in lengths if len(operator) == 1 else reversed(lengths):
        at = length if operator[0] == "#" else len(value) - length
        gone, kept = (value[:at], value[at:]) if operator[0] == "#" else (value[at:], value[:at])
        if fnmatchcase(gone, pattern):
            return kept
    return value


def _bounded(parts: list[str], text: Traced) -> Traced:
    """Join the parts, or return UNKNOWN if the result would be too long."""
    if sum(map(len, parts)) > _LONGEST + len(text):
        return standing_for(UNKNOWN, text)
    return joined(parts)
