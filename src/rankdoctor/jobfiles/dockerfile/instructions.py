"""Splits a Dockerfile into instructions, line by line as BuildKit does (frontend/dockerfile/parser/parser.go)."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rankdoctor.jobfiles.dockerfile.words import Lexer
from rankdoctor.text.source import Source, Span, Unreadable
from rankdoctor.text.traced import Traced, joined, written

MOST_CHARACTERS = 200_000

_KEYWORD = re.compile(
    r"(ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|EXPOSE|FROM|HEALTHCHECK|LABEL|MAINTAINER|ONBUILD|RUN|SHELL|STOPSIGNAL|USER"
    r"|VOLUME|WORKDIR)(?:\s+|$)",
    re.I,
)
_ESCAPE = re.compile(r"(?:[ \t]*#[ \t]*(?:syntax|check)[ \t]*=.*\n)*[ \t]*#[ \t]*escape[ \t]*=[ \t]*`", re.I)
_TAKES_HEREDOCS = re.compile(r"(?:ONBUILD\s+)?(?:RUN|COPY|ADD)\s", re.I)
_OPENER = re.compile(r"\d*<<(-?)([^<]*)")


class Instruction(NamedTuple):
    keyword: str
    """The keyword, in upper case."""
    text: Traced
    """What follows the keyword, with its continued lines joined."""
    heredoc: Traced
    """The lines of its heredocs."""
    span: Span


def escape_character(source: Source) -> str:
    return "`" if _ESCAPE.match(source.text) else "\\"


def instructions(source: Source) -> Iterator[Instruction]:
    if len(source.text) > MOST_CHARACTERS:
        raise Unreadable(f"is longer than the limit of {MOST_CHARACTERS:,} characters", source.locate(0))
    lines = (Span(source, *found.span(1)) for found in re.finditer(r"(?m)^(.*?)\r?$", source.text))
    code_lines = (line for line in lines if line.text.strip()[:1] not in ("", "#"))
    escape = re.escape(escape_character(source))
    continuation = re.compile(rf"(?<!{escape}){escape}[ \t]*$")
    whole_lines = set(map(str.strip, source.text.split("\n")))
    for first in code_lines:
        parts, last = [], first
        while found := continuation.search(last.text):
            parts.append(written(source, last.start, last.start + found.start()))
            last = next(code_lines, last._replace(start=last.end))
        text = joined([*parts, written(source, last.start, last.end)]).strip()
        if not text:
            continue
        if not (keyword := _KEYWORD.match(text)):
            raise Unreadable(f"has `{text.split()[0][:40]}` where an instruction is expected", first.location)
        body: list[Traced] = []
        for marker, indented in _markers(text, whole_lines):
            for last in lines:
                if last.text.lstrip("\t" if indented else "") == marker:
                    break
                body.append(written(source, last.start, last.end))
            else:
                raise Unreadable("has an unterminated heredoc: no line holds only its end marker", first.location)
        span = first._replace(end=last.end)
        yield Instruction(keyword[1].upper(), text.cut(keyword.end()), joined(body, "\n"), span)


def _markers(text: Traced, whole_lines: set[str]) -> Iterator[tuple[str, bool]]:
    """Yield each heredoc's end marker, and whether tabs may precede it. `<<` counts only at a word's start."""
    lexer = Lexer({}, "\\")
    words = iter(lexer.split(text) if "<<" in text and _TAKES_HEREDOCS.match(text) else ())
    for word in words:
        if found := _OPENER.fullmatch(word):
            marker = re.sub(r"""['"\\]""", "", found[2] or next(words, ""))
            # Releases differ on `<< WORD`, which may be a shift. It is a heredoc if some line is that word alone.
            if marker and (found[2] or marker in whole_lines):
                yield marker, bool(found[1])
