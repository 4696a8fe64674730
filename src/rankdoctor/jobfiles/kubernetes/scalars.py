"""YAML scalars: where each character of a value is written, and what type Kubernetes gives an unquoted one."""

import re
from typing import Literal

from rankdoctor.text.source import Span
from rankdoctor.text.traced import Traced, joined, standing_for, written

Type = Literal["string", "number", "boolean", "null", "mapping", "sequence"]

PROPERTIES = re.compile(r"(?:[&!]\S*\s*(?:#.*\s*)*)*")
"""An anchor and a tag, which a node's marks include."""

# For each quoting style, this matches either an escape or (in group 1) literal text within one line.
_STRETCHES = {
    '"': re.compile(r"\\(?:x..|u.{4}|U.{8}|.)|([^\s\\](?:[^\r\n\\]*[^\s\\])?)", re.S),
    "'": re.compile(r"([^\s'](?:[^\r\n']*[^\s'])?)"),
}
_LINE = re.compile(r"(\S(?:[^\r\n]*\S)?)")

# Kubernetes reads YAML 1.1 as go-yaml v2 does (resolve.go): `y` and `1e3` are typed, `12:30` and dates are not.
_SPELLINGS: dict[Type, str] = {"boolean": "y n yes no on off true false", "null": "~ null"}
_WORDS = {
    spelling: kind
    for kind, words in _SPELLINGS.items()
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
NULLS = frozenset(["", *(word for word, kind in _WORDS.items() if kind == "null")])
_NUMBER = re.compile(
    r"[-+]?(?:0[xX][\da-fA-F]{1,16}|0[oO][0-7]+|0[bB][01]+|(?:\.\d+|\d+(?:\.\d*)?)(?:[eE][-+]?0*[12]?\d{1,2})?"
    r"|\.(?:inf|Inf|INF))|\.(?:nan|NaN|NAN)",
    re.ASCII,
)


def plain_type(value: str) -> Type:
    if not value:
        return "null"
    is_number = value[0] in "+-.0123456789" and _NUMBER.fullmatch(value.replace("_", ""))
    return "number" if is_number else _WORDS.get(value, "string")


def traced(value: str, style: str | None, span: Span) -> Traced:
    """Trace each character of a parsed scalar back to its position in `span`."""
    source, start, end = span
    text = source.text
    if style in _STRETCHES:
        start, end = start + 1, end - 1
    elif style:
        start = text.find("\n", start, end) + 1 or end
    if end - start == len(value) and text.startswith(value, start):
        return written(source, start, end)

    def between(part: str, first: int, last: int) -> Traced:
        same = part == text[first:last]
        return written(source, first, last) if same else standing_for(part, Span(source, first, last))

    parts, at = [], 0
    for stretch in _STRETCHES.get(style or "", _LINE).finditer(text, start, end):
        if stretch[1] and (found := value.find(stretch[1], at)) >= 0:
            parts += [between(value[at:found], start, stretch.start()), written(source, *stretch.span())]
            at, start = found + len(stretch[1]), stretch.end()
    return joined([*parts, between(value[at:], start, end)])
