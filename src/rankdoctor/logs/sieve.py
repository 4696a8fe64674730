"""Derives cheaper prefilters from a regular expression. Each accepts everything that the expression matches."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<text>(?:[^\\\[(){*+?|.^$]|\\[^\w])+?(?=(?:[^\\]|\\\W)[*+?{]|[\[(){*+?|.^$]|\\\w|\Z))
    |(?P<skip>[$^]|\\[bBAZ]|\(\?[a-zA-Z]+\))
    |(?P<any>\\[1-9]|\(\?P=\w+\))
    |(?P<look>\(\?<?[=!])
    |(?P<open>\((?:\?(?:P<\w+>|[a-z-]*:|>))?)
    |(?P<repeat>(?:[*+?]|\{\d*,?\d*\})[?+]?)
    |(?P<set>\[\^?\]?(?:\\.|[^\]\\])*\]|\\x\w\w|\\u\w{4}|\\.|[^|)])
    |(?P<end>[|)])""",
    re.VERBOSE | re.DOTALL,
)
_NEXT_BRACKET = re.compile(r"(?:[^\\\[()]|\\.|\[\^?\]?(?:\\.|[^\]\\])*\])*([()])", re.DOTALL)
_PLAIN = re.compile(r"[\w :;,'\"`=<>/!@#%&~-]+", re.ASCII)
_ESCAPE = re.compile(r"\\(.)")
_OPTIONAL = re.compile(r"[*?]|\{0*[,}]")
LINE_END = r"[^\w\n]*[\r\n]"
"""This replaces `$` in an outline."""
_LONG_WORD, _MIN_WORD = 24, 3
_LEADING_LOOKAHEAD = re.compile(r"(?:\(\?[a-z]+\))?\^\(\?=")
_GAPS = ("(?:.)*", "(?:.)+")
_EVERY_LINE = ("\n",)


class _Part(NamedTuple):
    words: tuple[str, ...]
    outline: str
    variable_length: bool = False
    sequence: Sequence["_Part"] = ()
    """These are the parts of a group that has no alternatives."""


def words(pattern: str) -> tuple[str, ...]:
    """Return lowercase words of which every matching line contains one, with one character for each byte of UTF-8.

    The first run computes them for every pattern, so this has to be fast.
    """
    if plain := _PLAIN.fullmatch(pattern):
        return (plain[0].lower(),)
    return _words(_branches(_tokens(pattern))) or _EVERY_LINE


@cache
def words_ahead(pattern: str) -> tuple[tuple[str, ...], ...]:
    """Return sets of words for the look-ahead that a pattern starts with. A matching line has a word from each set.

    Such a pattern is slow to compile and to search for, and `words` does not see inside a look-ahead.
    """
    found = _LEADING_LOOKAHEAD.match(pattern)
    if not found or len(_branches(_tokens(pattern))) > 1:
        return ()
    return tuple(_needed_words(_alternation(_branches(_tokens(pattern, found.end())))))


def outline(pattern: str) -> str:
    """Simplify the expression for hyperscan: drop its look-arounds, counts, start anchor and one side of a gap."""
    branches = _branches(_tokens(pattern))
    if not _words(branches):
        return LINE_END
    flags = "(?i)" if "(?i" in pattern else ""
    return flags + _alternation([_trim_variable_ends(_one_side_of_gap(parts)) for parts in branches]).outline


def _needed_words(part: _Part) -> Iterator[tuple[str, ...]]:
    if part.words and not part.sequence:
        yield part.words
    for each in part.sequence:
        yield from _needed_words(each)


def _tokens(pattern: str, at: int = 0) -> Iterator[re.Match[str]]:
    """Yield the pattern's tokens. Look-arounds are skipped by counting brackets."""
    while token := _TOKEN.search(pattern, at):
        at = token.end()
        if token.lastgroup != "look":
            yield token
            continue
        depth = 1
        while depth and (bracket := _NEXT_BRACKET.match(pattern, at)):
            at, depth = bracket.end(), depth + (1 if bracket[1] == "(" else -1)


def _branches(tokens: Iterator[re.Match[str]]) -> list[list[_Part]]:
    """Parse alternatives up to the bracket that closes them."""
    branches: list[list[_Part]] = [[]]
    for token in tokens:
        kind, text, parts = token.lastgroup, token[0], branches[-1]
        if text == ")":
            break
        if text == "|":
            branches.append([])
        elif kind == "text":
            plain = "".join(_ESCAPE.split(text)) if "\\" in text else text
            parts.append(_Part((plain.lower(),), text) if plain.isascii() else _encoded(plain, token.string))
        elif kind == "open":
            parts.append(_alternation(_branches(tokens)))
        elif kind == "repeat" and parts:
            optional, last = _OPTIONAL.match(text) is not None, parts.pop()
            sign = "?" if text[0] == "?" else "*" if optional else "+"
            parts.append(_Part(() if optional else last.words, f"(?:{last.outline}){sign}", True))
        elif text == "$":
            parts.append(_Part((), LINE_END))
        elif kind != "skip":
            parts.append(_Part((), text if kind == "set" and text.isascii() and text[:2] != r"\u" else ".*"))
    return branches


def _encoded(text: str, pattern: str) -> _Part:
    """Return the part for text outside ASCII. Logs are searched as bytes, in which only ASCII has a case."""
    if "(?i" in pattern:
        return _Part((), ".*")
    data = text.encode()
    return _Part((data.lower().decode("latin-1"),), "".join(rf"\x{byte:02x}" for byte in data))


def _alternation(branches: list[list[_Part]]) -> _Part:
    outlines = ["".join([part.outline for part in parts]) for parts in branches]
    variable_length = any(parts[-1].variable_length for parts in branches if parts)
    sequence = branches[0] if len(branches) == 1 else ()
    return _Part(_words(branches), f"(?:{'|'.join(outlines)})", variable_length, sequence)


def _words(branches: list[list[_Part]]) -> tuple[str, ...]:
    best = [*map(_best_words, branches)]
    return tuple(dict.fromkeys(chain.from_iterable(best))) if all(best) else ()


def _best_words(parts: list[_Part]) -> tuple[str, ...]:
    choices = [part.words for part in parts if part.words]
    return choices[0] if len(choices) == 1 else max(choices, key=_selectivity, default=())


def _selectivity(texts: tuple[str, ...]) -> tuple[int, int]:
    return min(_LONG_WORD, *map(len, texts)) if texts else 0, -len(texts)


def _one_side_of_gap(parts: list[_Part]) -> list[_Part]:
    """Keep one stretch between gaps such as `.*`, which make hyperscan several times slower.

    An outline is used only when the pattern's words have proved common, so this keeps the most selective stretch that
    does not contain them.
    """
    sides = [[*side] for gap, side in groupby(parts, lambda part: part.outline in _GAPS) if not gap]
    best = _best_words(parts)
    others = [side for side in sides if all(part.words != best for part in side)]
    rated = [(max(_selectivity(part.words) for part in side), side) for side in others]
    selectivity, side = max(rated, key=itemgetter(0), default=((0, 0), parts))
    return side if selectivity[0] >= _MIN_WORD else parts


def _trim_variable_ends(parts: list[_Part]) -> list[_Part]:
    """Drop variable-length parts at both ends. hyperscan reports every offset at which a match can end, so they would
    cost one callback for each byte.
    """
    kept = [index for index, part in enumerate(parts) if part.words or not part.variable_length]
    return parts[kept[0] : kept[-1] + 1] if kept else parts
