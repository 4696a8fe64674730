"""Reads the `#SBATCH` lines of a script as sbatch does (src/sbatch/opt.c). Lines and columns count from 1."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rankdoctor.launch.grammar import Given, Grammar, UsageError, grammar

_MARK = re.compile(r"#(SBATCH|SLURM)")
_SEPARATOR = re.compile(r"\s*(hetjob|packjob)(?!\S)", re.I | re.A)
_PART = re.compile(r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s#"'\\]+)""", re.A)
_SPACE = " \t\r\f\v"


class Word(NamedTuple):
    text: str
    """The word without its quotes. Nothing in it is expanded: `$HOME` and `~` stay as they are."""
    line: int
    column: int
    written: str


class Directive(NamedTuple):
    given: Given
    words: tuple[Word, ...]
    """The option, and its value if that is a separate word. Combined options such as `-Hk` share a word."""
    component: int
    """The component of a heterogeneous job that it belongs to, counting from 0."""

    @property
    def name(self) -> str:
        """Return the long name, such as `--nodes`, whichever form was written."""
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
    """A word that makes sbatch reject the script. An `unknown` option may still belong to a site's plugin."""

    kind: Literal["unknown", "stray", "no-value", "needless-value", "open-quote"]
    word: Word


class Header(NamedTuple):
    directives: list[Directive]
    """They are in the script's order. If a component repeats an option, the later one takes effect."""
    problems: list[Problem]
    components: int
    end: int | None
    """The line of the first command, at which sbatch stops reading."""
    ignored: list[Word]
    """The whole `#SBATCH` lines that sbatch treats as comments, because they are indented or come after `end`."""

    @property
    def unknown(self) -> list[str]:
        """Return the names of the options that the table lacks."""
        return [word.text.partition("=")[0] for kind, word in self.problems if kind == "unknown"]


def read_directives(text: str, table: Grammar | None = None) -> Header:
    """Read the directives. `table` is that of `sbatch`, if the site has added options to it."""
    table = table or grammar("sbatch")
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
    directives = [each for at, words in enumerate(components) for each in _options(table, words, at, problems)]
    return Header(directives, sorted(problems, key=lambda each: each.word[1:3]), len(components), end, ignored)


def why_rejected(text: str) -> str | None:
    """Return why sbatch would not accept this text as a script, in words that follow the script's name."""
    if not text.strip():
        return "is empty"
    if text.startswith("\ufeff"):
        return "starts with a byte-order mark, in front of `#!`"
    if not text.startswith("#!"):
        return "does not start with a `#!` line"
    if "\0" in text:
        return "contains a NUL character"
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
        if not text:  # A comment or the line's end; sbatch also stops at an empty pair of quotes.
            return
        yield Word(text, number, start + 1, line[start:at])


def _options(table: Grammar, words: list[Word], component: int, problems: list[Problem]) -> Iterator[Directive]:
    """Yield a component's directives. Its lines form one command line, so a value can be on the next line."""
    at = 0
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
            if "=" not in word.text and following.line == word.line and not following.text.startswith("-"):
                at += 1  # Skip what is probably the unknown option's value.
        for given in options.given:
            if given.values and not given.option.values:
                problems.append(Problem("needless-value", word))
            else:
                yield Directive(given, tuple(taken), component)
