"""Undoes the damage that a terminal, a web page or an e-mail does to a short text. Line numbers are preserved."""

import re
from collections.abc import Callable
from itertools import pairwise

from rankdoctor.logs.speakers import LOGGED_WARNING, split

Matching = Callable[[str], set[int]]

_LITERAL_COLOUR = re.compile(r"(?:\^\[|\ufffd|␛|#033|\\033|\\x1[bB]|\\e|ESC)?\[(?:\d{1,3}(?:;\d{1,3}){0,5})m")
_PADDING = re.compile(r"(?<=\S) {32,}(?! |Traceback)")
"""Text copied from a terminal may have spaces to the end of each row, in place of newlines."""
_RETYPED = {
    "\xa0": " ", "\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "&lt;": "<", "&gt;": ">", "&quot;": '"',
    "&#39;": "'", "&amp;": "&",
}  # fmt: skip
_NEW_RECORD = re.compile(
    r"$|\s{2}|\s*[-=*#+~^│╭╰]{2}|\s*File \"|Traceback |During handling|The above exception|\[[\w.-]+[:@ ][^]]*\]"
    r"|(?:\w+\.)*[A-Z]\w*(?:Error|Exception|Warning)\b|[EWIF]\d{4} |\S+:\d+:\d+ \[|(?:srun|slurmstepd|ssh|bash)\S*: "
    r"|(?:ERROR|WARNING|INFO|DEBUG|FATAL)\b|(?:[a-z_]\w*\.)+[A-Z]\w+: |\S+\.cc:\d+ NCCL "
)
_INTERLEAVED = re.compile(r"(?m)(?<![\w.])(?P<name>[\w.]{0,100}?(?:Error|Exception))(?P=name)+(?:: )+(?P<text>.*)")
"""Python writes an exception's name, colon and text one by one, so processes that fail together repeat each part."""
_TWO_NAMES = re.compile(r"E(?:rror|xception)[\w.]{0,100}E(?:rror|xception)")
_NUMBER = re.compile(r"^ *(\d{1,9})(?::(?!\d\d:)|-(?!\d)|\t| ?\|) ?")
_TRACEBACK = "Traceback (most recent call last)"
_WIDTHS = range(40, 260)
_USUAL_WIDTHS = (80, 100, 120, 132, 160)
_NEAR = 200
_NO_DIGITS = str.maketrans("", "", "0123456789")
_NAMES_ITS_PROGRAM = re.compile(r"(?:[\w./-]+: )?(?:error|fatal|severe|panic)\b")


def undo_paste_damage(data: bytes, matching: Matching) -> bytes:
    """Return the text as it was printed.

    `matching` returns the patterns that a text matches, which decides how a wrapped line is rejoined.
    """
    text = _LITERAL_COLOUR.sub("", data.decode(errors="replace")).lstrip("\ufffd")
    for typed, meant in _RETYPED.items():
        text = text.replace(typed, meant)
    text = text.replace("\r\n", "\n")
    if _TWO_NAMES.search(text):
        text = _INTERLEAVED.sub(lambda found: f"{found['name']}: {_repeating_unit(found['text'])}", text)
    lines = _PADDING.sub("\r", text).split("\n")
    return "\n".join(_strip_traceback_prefix(_unwrap(_strip_line_numbers(lines), matching))).encode()


def _strip_line_numbers(lines: list[str]) -> list[str]:
    """Remove the line numbers that `grep -n`, `cat -n` or an editor added.

    Unlike srun's labels, they only increase, and the lines that they number differ from each other.
    """
    found = [_NUMBER.match(line) for line in lines if line.strip(" -")]
    numbered = [(int(each[1]), each.string[each.end() :]) for each in found if each]
    shapes = {re.sub(r"\S*\d\S*", "", text) for _, text in numbered}
    rising = all(0 < low < high for (low, _), (high, _) in pairwise(numbered))
    if len(numbered) < len(found) or not rising or len(shapes) < 3:
        return lines
    return [_NUMBER.sub("", line) for line in lines]


def _repeating_unit(text: str) -> str:
    """Return the shortest text that gives this one when repeated."""
    return text[: (text * 2).find(text, 1)]


def _strip_traceback_prefix(lines: list[str]) -> list[str]:
    """Remove a prefix of any form that precedes both a traceback's first line and its frames."""
    first = next((line for line in lines if _TRACEBACK in line and "\r" not in line), "").partition(_TRACEBACK)[0]
    if not split(first).message.strip() or len(first) > _NEAR or LOGGED_WARNING.search(first):
        return lines
    own = re.split(r"(?=\[rank\d|\[default\d|\[\d+,\d+\]<)", first)[0]
    prefix = re.compile(re.sub(r"\d+", r"\\d+", re.escape(own)))
    if not any(prefix.match(line) and 'File "' in line for line in lines):
        return lines
    return [line[found.end() :] if (found := prefix.match(line)) else line for line in lines]


def _unwrap(lines: list[str], matching: Matching) -> list[str]:
    """Rejoin lines that were wrapped at a fixed width, within words or between them."""
    width = max((len(line) for line in lines if " " in line.strip()), default=0)
    if width not in _WIDTHS:
        return lines
    rests = [re.sub(r"^(?:> ?)+", "", line) for line in lines[1:]]
    overflows = [len(line) + 1 + len(rest.partition(" ")[0]) > width for line, rest in zip(lines, rests, strict=False)]
    # A line that opens like one that cannot be a continuation, or like the one above it, is a record of its own.
    records = {_opening(lines[0]), *(_opening(rest) for index, rest in enumerate(rests) if not overflows[index])}
    broken = [
        index
        for index, rest in enumerate(rests)
        if overflows[index]
        and any(map(str.isalnum, lines[index]))
        and not _NEW_RECORD.match(rest)
        and _opening(rest) not in records
        and _opening(rest) != _opening(lines[index])
        and split(rest).message == rest
    ]
    full = {lines[index] for index in broken if len(lines[index]) == width}
    # Lines that stop short of the width show that the breaks are between words.
    within_words = len(full) * 2 > len({lines[index] for index in broken}) and (len(full) > 1 or width % 10 == 0)
    within_words &= all(len(line) <= width for line in lines)
    evident = len(full) > 2 if within_words else sum(rests[index][0].islower() for index in broken) > 2
    joined = list(lines)
    for index in reversed(broken):
        line, rest = lines[index], joined[index + 1][len(lines[index + 1]) - len(rests[index]) :]
        separators = ["", " "] if len(line) == width else [" "]
        likely = separators[0 if within_words else -1]
        if (within_words and len(line) < width - 1) or not (evident or _may_continue(line, rest, width)):
            likely = "\n"
        separator = _choose_separator(line, likely, separators, rest[:_NEAR], matching)
        if separator != "\n":
            joined[index], joined[index + 1] = line + separator + rest, ""
    return joined


def _opening(line: str) -> str:
    """Return the first two words of a line, without their digits."""
    return " ".join(line[:_NEAR].translate(_NO_DIGITS).split()[:2])


def _may_continue(line: str, rest: str, width: int) -> bool:
    """Return whether `rest` may continue `line`, in a text that may not be wrapped at all.

    Some line is always the longest, and the next one is usually a message of its own.
    """
    if rest[0].isupper() or line.endswith(".") or _NAMES_ITS_PROGRAM.match(rest):
        return False
    return line.endswith((":", ",", ";", "(")) or len(line) == width in _USUAL_WIDTHS


def _choose_separator(line: str, likely: str, separators: list[str], rest: str, matching: Matching) -> str:
    """Return the likely separator, unless another one restores a known message."""
    others = [separator for separator in separators if separator != likely]
    known = matching(line + likely + rest) | matching(line) | matching(rest) if others else set()
    return next((separator for separator in others if matching(line + separator + rest) - known), likely)
