"""Derives from a regular expression two cheaper tests, each of which passes whatever the expression matches."""

import re
from collections.abc import Iterator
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
_ESCAPE = re.compile(r"\\(.)")
_OPTIONAL = re.compile(r"[*?]|\{0*[,}]")
LINE_END = r"[^\w\n]*[\r\n]"
"""Stands for `$` in an outline."""
_ENOUGH, _FEWEST = 24, 3
_GAPS = ("(?:.)*", "(?:.)+")
_EVERY_LINE = ("\n",)


class _Part(NamedTuple):
    words: tuple[str, ...]
    outline: str
    stretches: bool = False


def words(pattern: str) -> tuple[str, ...]:
    """A matching line holds one of these, apart from case. The first run works them out for every pattern."""
    return _words(_branches(_tokens(pattern))) or _EVERY_LINE


def outline(pattern: str) -> str:
    """The expression less its look-arounds, its counts, its start anchor and one side of a gap, for hyperscan."""
    branches = _branches(_tokens(pattern))
    if not _words(branches):
        return LINE_END
    return "(?i)" * ("(?i" in pattern) + _choice([_trimmed(_one_side(parts)) for parts in branches]).outline


def _tokens(pattern: str) -> Iterator[re.Match[str]]:
    """Less the look-arounds, which are passed over by their brackets alone."""
    at = 0
    while token := _TOKEN.search(pattern, at):
        at = token.end()
        if token.lastgroup != "look":
            yield token
            continue
        depth = 1
        while depth and (bracket := _NEXT_BRACKET.match(pattern, at)):
            at, depth = bracket.end(), depth + (1 if bracket[1] == "(" else -1)


def _branches(tokens: Iterator[re.Match[str]]) -> list[list[_Part]]:
    """Reads up to the bracket that closes them."""
    branches: list[list[_Part]] = [[]]
    for token in tokens:
        kind, text, parts = token.lastgroup, token[0], branches[-1]
        if text == ")":
            break
        if text == "|":
            branches.append([])
        elif kind == "text":
            plain = "".join(_ESCAPE.split(text)) if "\\" in text else text
            parts.append(_Part((plain.lower(),) if plain.isascii() else (), text if text.isascii() else ".*"))
        elif kind == "open":
            parts.append(_choice(_branches(tokens)))
        elif kind == "repeat" and parts:
            optional, last = _OPTIONAL.match(text) is not None, parts.pop()
            sign = "?" if text[0] == "?" else "*" if optional else "+"
            parts.append(_Part(() if optional else last.words, f"(?:{last.outline}){sign}", True))
        elif text == "$":
            parts.append(_Part((), LINE_END))
        elif kind != "skip":
            parts.append(_Part((), text if kind == "set" and text.isascii() and text[:2] != r"\u" else ".*"))
    return branches


def _choice(branches: list[list[_Part]]) -> _Part:
    outlines = ["".join([part.outline for part in parts]) for parts in branches]
    return _Part(_words(branches), f"(?:{'|'.join(outlines)})", any(parts[-1].stretches for parts in branches if parts))


def _words(branches: list[list[_Part]]) -> tuple[str, ...]:
    best = [*map(_best, branches)]
    return tuple(dict.fromkeys(chain.from_iterable(best))) if all(best) else ()


def _best(parts: list[_Part]) -> tuple[str, ...]:
    choices = [part.words for part in parts if part.words]
    return choices[0] if len(choices) == 1 else max(choices, key=_worth, default=())


def _worth(texts: tuple[str, ...]) -> tuple[int, int]:
    return min(_ENOUGH, *map(len, texts)) if texts else 0, -len(texts)


def _one_side(parts: list[_Part]) -> list[_Part]:
    """A gap such as `.*` makes hyperscan several times slower. An outline is used when its words have proved common,
    so the best stretch between gaps that does not hold them is kept."""
    sides = [[*side] for gap, side in groupby(parts, lambda part: part.outline in _GAPS) if not gap]
    best = _best(parts)
    others = [side for side in sides if all(part.words != best for part in side)]
    rated = [(max(_worth(part.words) for part in side), side) for side in others]
    worth, side = max(rated, key=itemgetter(0), default=((0, 0), parts))
    return side if worth[0] >= _FEWEST else parts


def _trimmed(parts: list[_Part]) -> list[_Part]:
    """hyperscan reports every place where a match can end, so an end that stretches would cost a call a byte."""
    kept = [index for index, part in enumerate(parts) if part.words or not part.stretches]
    return parts[kept[0] : kept[-1] + 1] if kept else parts
