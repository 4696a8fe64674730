"""Shell patterns, the expansions that match them, and brace expansion."""

import fnmatch
import re
from collections.abc import Iterable

from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.interpret.words import Literal, Parameter, Part
from rankdoctor.text.traced import Traced, is_known, joined, standing_for

MAX_SEQUENCE = 256
MAX_MATCHED = 256
"""Trimming and replacing try every length, so a longer value is unknown."""

_BRACES = re.compile(r"\{(?:(-?\d{1,9})\.\.(-?\d{1,9})|([^{}]*,[^{}]*)|[^{}]*\.\.[^{}]*)\}")


def compiled(pieces: Iterable[tuple[str, bool]]) -> re.Pattern[str] | None:
    """Compile a pattern from `(text, is_quoted)` pieces. Return None if it is unknown or is not modelled."""
    text = "".join(
        re.sub(r"([*?[])", r"[\1]", piece) if quoted else piece.replace("[^", "[!") for piece, quoted in pieces
    )
    if not is_known(text) or re.search(r"\[:\w+:\]|[?*+@!]\(|\\", text):
        return None
    return re.compile(fnmatch.translate(text))


def trimmed(value: Traced, pattern: re.Pattern[str], operator: str) -> Traced | None:
    """Apply the operator `#`, `##`, `%` or `%%` to a value. Return None if the pattern does not match."""
    lengths = range(len(value) + 1)
    plain = str(value)
    for length in lengths if len(operator) == 1 else reversed(lengths):
        if operator[0] == "#" and pattern.match(plain[:length]):
            return value.cut(length)
        if operator[0] == "%" and pattern.match(plain[len(value) - length :]):
            return value.cut(0, len(value) - length)
    return None


def replaced(value: Traced, pattern: re.Pattern[str], operator: str, new: str) -> Traced:
    """Apply the operator `/`, `//`, `/#` or `/%` to a value."""
    if operator in ("/#", "/%"):
        rest = trimmed(value, pattern, operator[1] * 2)
        if rest is None:
            return value
        return joined((new, rest) if operator == "/#" else (rest, new))
    pieces: list[str] = []
    plain, done, at = str(value), 0, 0
    if not plain and pattern.match("") and pattern.match("x"):
        return Traced(new)
    while at < len(plain) and (operator == "//" or not pieces):
        end = next((end for end in range(len(plain), at, -1) if pattern.match(plain, at, end)), None)
        if end is not None:
            pieces += [value.cut(done, at), new]
            done = end
        at = end or at + 1
    return joined((*pieces, value.cut(done)))


def braced(parts: list[Part]) -> list[list[Part]]:
    """Expand the braces in a word, as in `{a,b}` and `{1..4}`."""
    for at, part in enumerate(parts):
        if not isinstance(part, Literal) or part.quoted or "{" not in part.text:
            continue
        text = Traced(part.text)
        found = _BRACES.search(text)
        if not found:
            # Braces around other parts, as in {1..$N} or {$A,$B}.
            literal = "".join(each.text if isinstance(each, Literal) and not each.quoted else "x" for each in parts)
            whole = _BRACES.search(literal)
            return [[Parameter(text, False, UNKNOWN)]] if whole and whole[3] else [parts]
        items: list[str] = []
        if found[3] and "{" not in text[: found.start()]:
            items = text.cut(*found.span(3)).split(",")
        elif found[1] and not re.search(r"\b0\d", found[0]):
            first, last = int(found[1]), int(found[2])
            step = 1 if first <= last else -1
            items = [standing_for(str(each), text) for each in range(first, last + step, step)[: MAX_SEQUENCE + 1]]
        rests = braced([Literal(text.cut(found.end()), False), *parts[at + 1 :]])
        if not items or len(items) * len(rests) > MAX_SEQUENCE:
            return [[Parameter(text, False, UNKNOWN)]]
        before = [*parts[:at], Literal(text.cut(0, found.start()), False)]
        return [[*before, Literal(item, False), *rest] for item in items for rest in rests]
    return [parts]
