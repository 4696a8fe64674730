"""Reads the `#SBATCH` lines of a script as sbatch does (src/sbatch/opt.c). Lines and columns count from 1."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rankdoctor.launch.grammar import Given, UsageError, grammar

_MARK = re.compile(r"#(SBATCH|SLURM)")
_SEPARATOR = re.compile(r"\s*(hetjob|packjob)(?!\S)", re.I | re.A)
_PART = re.compile(r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s#"'\\]+)""", re.A)
_SPACE = " \t\r\f\v"


class Word(NamedTuple):
    text: str
    """Without its quotes. Nothing in it is expanded: `$HOME` and `~` stay as they are."""
    line: int
    column: int
    written: str


class Directive(NamedTuple):
    given: Given
    words: tuple[Word, ...]
    """The option, and its value if that stands apart. The options of a cluster such as `-Hk` share a word."""
    component: int
    """Of a heterogeneous job, from 0."""

    @property
    def name(self) -> str:
        """The long name, such as `--nodes`, however it was spelt."""
        return self.given.option.name

    @property
    def value(self) -> str | None:
        return self.given.values[-1] if self.given.values else None

    @property
    def line(self) -> int:
        return self.words[0].line

    @property
    def column(self) -> int:
        return self.words[0].column


class Problem(NamedTuple):
    """A word at which sbatch refuses the script. An `unknown` option may yet belong to one of a site's plugins."""

    kind: Literal["unknown", "stray", "no-value", "needless-value", "open-quote"]
    word: Word


class Header(NamedTuple):
    directives: list[Directive]
    """In the script's order. Of two with one name in one component, the later counts."""
    problems: list[Problem]
    components: int
    end: int | None
    """The line of the first command, at which sbatch stops reading."""
    ignored: list[Word]
    """The whole `#SBATCH` lines that sbatch takes for comments: indented, or after `end`."""


def read_directives(text: str) -> Header:
    components: list[list[Word]] = [[]]
    problems: list[Problem] = []
    ignored: list[Word] = []
    end = None
    for number, line in enumerate(text.split("\n"), 1):
        bare = line.lstrip(_SPACE)
        if end is None and (mark := _MARK.match(line)):
            separator = _SEPARATOR.match(line, mark.end())
            if separator:
                components.append([])
            components[-1] += _words(line, (separator or mark).end(), number, problems)
        elif bare.startswith("#SBATCH"):
            ignored.append(Word(bare.rstrip(), number, len(line) - len(bare) + 1, bare.rstrip()))
        elif end is None and bare and not bare.startswith("#"):
            end = number
    directives = [each for at, words in enumerate(components) for each in _options(words, at, problems)]
    return Header(directives, sorted(problems, key=lambda each: each.word[1:3]), len(components), end, ignored)


def refusal(text: str) -> str | None:
    """Why sbatch would not take this text for a script at all, to follow the script's name in a sentence."""
    if not text.strip():
        return "is empty"
    if text.startswith("\ufeff"):
        return "starts with a byte-order mark, in front of `#!`"
    if not text.startswith("#!"):
        return "does not start with a `#!` line"
    if "\0" in text:
        return "holds a NUL character"
    return "has DOS line breaks" if "\r\n" in text else None


def _words(line: str, at: int, number: int, problems: list[Problem]) -> Iterator[Word]:
    while True:
        start = at = len(line) - len(line[at:].lstrip(_SPACE))
        text = ""
        while part := _PART.match(line, at):
            escaped, double, single, plain = part.groups()
            text += escaped or plain or re.sub(r"\\(.)", r"\1", double or single or "")
            at = part.end()
        if line[at : at + 1] in ("'", '"'):
            problems.append(Problem("open-quote", Word(line[start:], number, start + 1, line[start:])))
            return
        if not text:  # A comment or the line's end; sbatch takes an empty pair of quotes for the same.
            return
        yield Word(text, number, start + 1, line[start:at])


def _options(words: list[Word], component: int, problems: list[Problem]) -> Iterator[Directive]:
    """All the lines of a component are one command line, so an option can take its value from the next."""
    table, at = grammar("sbatch"), 0
    while at < len(words):
        word, taken = words[at], words[at : at + 1]
        try:
            options = table.read([word.text])
        except UsageError:
            taken = words[at : at + 2]
            if len(taken) == 1:
                problems.append(Problem("no-value", word))
                return
            options = table.read([each.text for each in taken])
        at += len(taken)
        if options.rest:
            problems.append(Problem("stray", word))
        elif options.unknown and not options.given:
            problems.append(Problem("unknown", word))
            following = words[at] if at < len(words) else word
            at += "=" not in word.text and following.line == word.line and not following.text.startswith("-")
        for given in options.given:
            if given.values and not given.option.values:
                problems.append(Problem("needless-value", word))
            else:
                yield Directive(given, tuple(taken), component)
