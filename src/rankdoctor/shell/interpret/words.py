"""Splits a simple command into words, and each word into the parts that a shell expands.

The grammar is not used for this, because it leaves patterns unparsed, treats `\\ ` as a separator and cuts some words
in two.
"""

import re
from functools import cache
from typing import NamedTuple

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.interpret.text import NotUnderstood, Text
from rankdoctor.text.traced import Traced, standing_for

DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")

_BLANK = re.compile(r"(?:[ \t]|\\\n)*")
_GAP = re.compile(r"(?:[ \t\n]|\\\n|#.*)*")
_PLAIN = re.compile(r"""[^ \t\n;&|<>()"'\\$`{*?~]+(?=[ \t\n;]|\Z)""")
_ASSIGNS = re.compile(r"([A-Za-z_]\w*)(\[[^]\n]*\])?(\+?)=", re.A)
_REDIRECT = re.compile(r"(?:\d*|\{\w+\})(<<<|<<-?|<>|[<>]&|>>|>\||[<>](?!\())|(&>>?)")
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]", re.A)
_HEAD = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_]\w*|\d+|[@*#?$!-])", re.A)
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@*]|(?=\})")
_TEST_OPERATOR = re.compile(r"&&|\|\||[()<>]")
_ANSI = re.compile(r"\$'((?:[^'\\]|\\.)*)'", re.S)
_BACKQUOTED = re.compile(r"`((?:[^`\\]|\\.)*)`", re.S)
_LINE_END = re.compile(r"(?<!\\)\n")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_WORD_ENDS = " \t\n;&|<>()"


class Unclosed(NotUnderstood):
    """The text ends inside the quote or brace that opens at the offset `at`."""

    def __init__(self, at: int) -> None:
        self.at = at


class Literal(NamedTuple):
    text: str
    quoted: bool


class Parameter(NamedTuple):
    written: Traced
    quoted: bool
    name: str
    prefix: str = ""
    """`#` for a length, `!` for an indirection."""
    subscript: "list[Part] | None" = None
    operator: str = ""
    arguments: "tuple[list[Part], ...]" = ()


class Substitution(NamedTuple):
    written: Traced
    quoted: bool
    body: Traced


class Arithmetic(NamedTuple):
    written: Traced
    quoted: bool
    body: "list[Part]"


Part = Literal | Parameter | Substitution | Arithmetic
Word = Traced | list[Part]
"""A word is a plain string if there is nothing to expand."""


class Assignment(NamedTuple):
    written: Traced
    name: Traced
    subscript: list[Part] | None
    appends: bool
    value: list[Part]
    items: list[Word] | None
    """The items, if an array is assigned."""


class Simple(NamedTuple):
    written: Traced
    assignments: list[Assignment]
    words: list[Word | Assignment]
    """Only a declaration has assignments among them."""
    outputs: list[Word]
    """The files that it is redirected to."""
    diverted: bool
    """Its standard output goes elsewhere."""
    input: list[Part] | None
    """Its here-document or here-string."""
    input_file: Word | None
    """The file after `<`."""


class Reader:
    """Reads forward from an offset in a text. Its methods may raise NotUnderstood."""

    def __init__(self, text: Text, at: int) -> None:
        self._text, self._plain, self._cut, self.at = text, text.plain, text.traced.cut, at

    def simple(self) -> Simple:
        start = end = self.at
        assignments: list[Assignment] = []
        words: list[Word | Assignment] = []
        outputs: list[Word] = []
        diverted, stdin, input_file = False, None, None
        while self.skip(_BLANK) not in ("", "\n", ";", "|", ")", "#"):
            if redirect := _REDIRECT.match(self._plain, self.at):
                self.at, kind = redirect.end(), redirect[1] or redirect[2]
                self.skip(_BLANK)
                first, target = self.at, self.word()
                if kind == "<<<":
                    stdin = [*parts_of(target), Literal("\n", True)]
                elif kind.startswith("<<"):
                    stdin = self._document(self._plain[first : self.at], kind == "<<-")
                elif kind == "<":
                    input_file = target
                elif ">" in kind:
                    if kind != ">&":
                        outputs.append(target)
                    diverted |= redirect[0][0] in "1>&"
            elif self._plain[self.at] == "&":
                break
            elif (not words or words[0] in DECLARATIONS) and (found := _ASSIGNS.match(self._plain, self.at)):
                destination = words if words else assignments
                destination.append(self._assignment(found))
            else:
                words.append(self.word())
            end = self.at
        return Simple(self._cut(start, end), assignments, words, outputs, diverted, stdin, input_file)

    def word(self) -> Word:
        if plain := _PLAIN.match(self._plain, self.at):
            self.at = plain.end()
            return self._cut(*plain.span())
        start = self.at
        if self._plain.startswith(("<(", ">("), start):
            self.at = self._text.closing(start)
            return [Literal(standing_for(UNKNOWN, self._cut(start, self.at)), True)]
        parts = self.parts(_WORD_ENDS)
        if self.at == start:
            raise NotUnderstood
        return parts

    def test(self) -> list[Word]:
        """Read the words and operators after `[[`."""
        words: list[Word] = []
        while self.skip(_GAP) and not self._plain.startswith("]]", self.at):
            if words[-1:] == ["=~"]:
                words.append(self.parts(" \t\n"))
            elif operator := _TEST_OPERATOR.match(self._plain, self.at):
                self.at = operator.end()
                words.append(Traced(operator[0]))
            else:
                words.append(self.word())
        return words

    def items(self) -> list[Word]:
        """Read the words of an array, and its closing bracket."""
        words = []
        while self.skip(_GAP) != ")":
            words.append(self.word())
        self.at += 1
        return words

    def listed(self) -> list[Word]:
        """Read the words after the `in` of a `for`."""
        words = []
        while self.skip(_BLANK) not in ("", "\n", ";", "#"):
            words.append(self.word())
        return words

    def patterns(self) -> list[Word]:
        """Read the patterns of one `case` arm."""
        words = []
        while (mark := self.skip(_BLANK)) != ")":
            if mark in ("(", "|"):
                self.at += 1
            else:
                words.append(self.word())
        return words

    def parts(self, ends: str, quoted: bool = False, limit: int | None = None, document: bool = False) -> list[Part]:
        """Read a word's parts, up to the first unquoted character that is in `ends`, or else up to `limit`."""
        plain, limit = self._plain, len(self._plain) if limit is None else limit
        special = "\\$`"
        if not document:
            special += '"'
        if not quoted:
            special += "'"
        parts: list[Part] = []
        while (at := self.at) < limit and (mark := plain[at]) not in ends:
            if mark not in special:
                stop = _any_of(special + ends).search(plain, at, limit)
                self.at = stop.start() if stop else limit
                parts.append(Literal(self._cut(at, self.at), quoted))
            elif mark == "\\":
                self.at, escaped = at + 2, plain[at + 1 : at + 2]
                if escaped != "\n":
                    kept = not escaped or (quoted and escaped not in special + ends)
                    parts.append(Literal(self._cut(at + (not kept), at + 2), True))
            elif mark == "'":
                self.at = plain.find("'", at + 1) + 1
                if not self.at:
                    raise Unclosed(at)
                parts.append(Literal(self._cut(at + 1, self.at - 1), True))
            elif mark == '"':
                self.at += 1
                parts += self.parts('"', True) or [Literal(self._cut(at + 1, at + 1), True)]
                if self.at >= len(plain):
                    raise Unclosed(at)
                self.at += 1
            else:
                parts.append(self._expansion(quoted))
        return parts

    def skip(self, skipped: re.Pattern[str]) -> str:
        """Skip what the pattern matches, and return the next character."""
        if found := skipped.match(self._plain, self.at):
            self.at = found.end()
        return self._plain[self.at : self.at + 1]

    def _assignment(self, found: re.Match[str]) -> Assignment:
        index = Reader(self._text, found.start(2) + 1).parts("", limit=found.end(2) - 1) if found[2] else None
        self.at = found.end()
        value: list[Part] = []
        items: list[Word] | None = None
        if self._plain.startswith("(", self.at):
            self.at += 1
            items = self.items()
        else:
            value = self.parts(_WORD_ENDS) or [Literal(self._cut(self.at, self.at), True)]
        name = self._cut(*found.span(1))
        return Assignment(self._cut(found.start(), self.at), name, index, bool(found[3]), value, items)

    def _document(self, marker: str, indented: bool) -> list[Part]:
        line_end = _LINE_END.search(self._plain, self.at)
        start = line_end.end() if line_end else len(self._plain)
        end, _ = self._text.document_end(start, marker, indented)
        if re.search(r"""['"\\]""", marker):
            return [Literal(self._cut(start, end), True)]
        return Reader(self._text, start).parts("", True, end, document=True)

    def _expansion(self, quoted: bool) -> Part:
        plain, start = self._plain, self.at
        if found := _BACKQUOTED.match(plain, start):
            self.at = found.end()
            body = Traced(UNKNOWN) if "\\" in found[1] else self._cut(*found.span(1))
            return Substitution(self._cut(start, self.at), quoted, body)
        if plain[start] == "`":
            raise NotUnderstood
        if found := _NAME.match(plain, start + 1):
            self.at = found.end()
            return Parameter(self._cut(start, self.at), quoted, found[0])
        if plain.startswith("${", start):
            return self._braced(quoted)
        if plain.startswith("$[", start):
            return self._arithmetic(self._text.balanced(start + 1, "[]"), 1, quoted)
        if plain.startswith("$((", start) and plain.startswith(")", end := self._text.balanced(start + 2)):
            return self._arithmetic(end + 1, 2, quoted)
        if plain.startswith("$(", start):
            self.at = self._text.closing(start)
            return Substitution(self._cut(start, self.at), quoted, self._cut(start + 2, self.at - 1))
        if not quoted and (found := _ANSI.match(plain, start)):
            self.at = found.end()
            value = re.sub(r"\\(.)", lambda each: _ESCAPES.get(each[1], UNKNOWN), found[1])
            return Literal(standing_for(value, self._cut(start, self.at)), True)
        self.at += 1
        translated = not quoted and plain.startswith('"', self.at)
        return Literal(self._cut(start + translated, self.at), quoted)

    def _arithmetic(self, end: int, brackets: int, quoted: bool) -> Arithmetic:
        start, self.at = self.at, end
        body = Reader(self._text, start + 1 + brackets).parts("", True, end - brackets)
        return Arithmetic(self._cut(start, end), quoted, body)

    def _braced(self, quoted: bool) -> Part:
        start, index = self.at, None
        head = _HEAD.match(self._plain, start + 2)
        self.at = head.end() if head else start + 2
        if head and self._plain.startswith("[", self.at):
            end = self._text.balanced(self.at, "[]")
            index, self.at = Reader(self._text, self.at + 1).parts("", limit=end - 1), end
        operator = _OPERATOR.match(self._plain, self.at) if head else None
        self.at = operator.end() if operator else self.at
        # Without a name or an operator, bash stops at a "bad substitution".
        kind = operator[0] if operator else "bad"
        between = kind[0] if kind[:1] == "/" or kind == ":" else ""
        arguments = [self.parts("}" + between, quoted and kind[-1:] in "-=+?")]
        if between and self._plain.startswith(between, self.at):
            self.at += 1
            arguments.append(self.parts("}"))
        if self.at >= len(self._plain):
            raise Unclosed(start + 1)
        self.at += 1
        name, prefix = (head[2], head[1] or "") if head else ("", "")
        return Parameter(self._cut(start, self.at), quoted, name, prefix, index, kind, tuple(arguments))


def parts_of(word: Word) -> list[Part]:
    return [Literal(word, False)] if isinstance(word, str) else word


@cache
def _any_of(characters: str) -> re.Pattern[str]:
    return re.compile(f"[{re.escape(characters)}]")
