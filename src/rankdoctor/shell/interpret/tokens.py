"""Splits shell text into a flat run of tokens, for text that the grammar fails on."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rankdoctor.shell.interpret.text import NotUnderstood, Text
from rankdoctor.shell.interpret.words import Reader

_BLANK = re.compile(r"(?:[ \t]|\\\n|#.*)*")
_DOCUMENT = re.compile(r"""<<(-?)[ \t]*((?:[^\s;&|<>()'"]|'[^'\n]*'|"[^"\n]*")+)""")
_OPERATOR = re.compile(r";;&?|;&|&>>?|<<<|[<>][&|>]?(?!\()|&&|\|[|&]|[\n;&|()]")
_ARRAY = re.compile(r"[A-Za-z_]\w*\+?=\(")
_PLAIN = re.compile(r"[\w:./-]+|[{}!]")


class Token(NamedTuple):
    kind: Literal["operator", "word", "sum", "test", "marker", "document"]
    start: int
    end: int


def tokens(text: Text) -> Iterator[Token]:
    """Yield the text's tokens, or raise NotUnderstood."""
    plain, reader = text.plain, Reader(text, 0)
    markers: list[re.Match[str]] = []
    while reader.skip(_BLANK):
        at = reader.at
        if not plain.startswith("<<<", at) and (marker := _DOCUMENT.match(plain, at)):
            markers.append(marker)
            reader.at = marker.end()
            yield Token("marker", at, reader.at)
        elif plain.startswith("((", at):
            reader.at = text.balanced(at)
            yield Token("sum", at, reader.at)
        elif operator := _OPERATOR.match(plain, at):
            reader.at = operator.end()
            yield Token("operator", at, reader.at)
            while operator[0] == "\n" and markers:
                marker, start = markers.pop(0), reader.at
                end, reader.at = text.document_end(start, marker[2], bool(marker[1]))
                yield Token("document", start, end)
        elif array := _ARRAY.match(plain, at):
            reader.at = array.end()
            reader.items()
            yield Token("word", at, reader.at)
        elif reader.word() == "[[":
            reader.test()
            reader.at += 2
            yield Token("test", at, reader.at)
        elif re.match(r"[?*+@!]\(", plain[reader.at - 1 : reader.at + 1]):
            reader.at = text.balanced(reader.at)
            yield Token("word", at, reader.at)
        else:
            yield Token("word", at, reader.at)


def parsed(source: str) -> Text:
    """Parse the text. If the grammar reports an error, parse it again with its words masked.

    The grammar's gaps are inside words, and words are read without it, so it needs only the outline.
    """
    text = Text(source)
    text.suspect = text.root.has_error
    if not text.suspect:
        return text
    pieces, done = [], 0
    try:
        for token in tokens(text):
            pieces += [text.plain[done : token.start], _masked(token.kind, text.plain[token.start : token.end])]
            done = token.end
    except (NotUnderstood, RecursionError):
        pass
    text.parse("".join([*pieces, text.plain[done:], "\n"]))
    return text


def _masked(kind: str, text: str) -> str:
    """Return simpler text of the same length that plays the same part in its statement."""
    if kind in ("sum", "test") and len(text) > 6:
        inside = re.sub("[^;]", " ", text[2:-2])
        return text[:2] + (inside if ";" in inside and kind == "sum" else " a".ljust(len(inside))) + text[-2:]
    if kind == "word" and not _PLAIN.fullmatch(text):
        return "a" * len(text)
    return re.sub(".", "%", text) if kind == "document" else text.replace("<>", " >")
