"""Undoes what a terminal, a web page or an e-mail does to a short text. No step changes the number of a line."""

import re
from collections.abc import Callable
from itertools import pairwise

from rankdoctor.logs.speakers import LOGGED_WARNING, split

Matching = Callable[[str], set[int]]

_SPELT_COLOUR = re.compile(r"(?:\^\[|\ufffd|␛|#033|\\033|\\x1[bB]|\\e|ESC)?\[(?:\d{1,3}(?:;\d{1,3}){0,5})m")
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
_IN_UNISON = re.compile(r"(?m)(?<![\w.])(?P<name>[\w.]{0,100}?(?:Error|Exception))(?P=name)+(?:: )+(?P<text>.*)")
"""Python writes an exception's name, colon and text one by one, so processes that fail together repeat each part."""
_NUMBER = re.compile(r"^ *(\d{1,9})(?::(?!\d\d:)|-(?!\d)|\t| ?\|) ?")
_TRACEBACK = "Traceback (most recent call last)"
_WIDTHS = range(40, 260)
_USUAL_WIDTHS = (80, 100, 120, 132, 160)
_NEAR = 200


def unpasted(data: bytes, matching: Matching) -> bytes:
    """`matching` gives the patterns that a text matches, which settles how a broken line is to be mended."""
    text = _SPELT_COLOUR.sub("", data.decode(errors="replace")).lstrip("\ufffd")
    for typed, meant in _RETYPED.items():
        text = text.replace(typed, meant)
    text = _IN_UNISON.sub(lambda found: f"{found['name']}: {_once(found['text'])}", text.replace("\r\n", "\n"))
    lines = _PADDING.sub("\r", text).split("\n")
    return "\n".join(_without_lead(_unwrapped(_unnumbered(lines), matching))).encode()


def _unnumbered(lines: list[str]) -> list[str]:
    """`grep -n`, `cat -n` and editors number lines. Unlike srun's labels, theirs only rise, and mark unlike texts."""
    found = [_NUMBER.match(line) for line in lines if line.strip(" -")]
    numbered = [(int(each[1]), each.string[each.end() :]) for each in found if each]
    shapes = {re.sub(r"\S*\d\S*", "", text) for _, text in numbered}
    rising = all(0 < low < high for (low, _), (high, _) in pairwise(numbered))
    if len(numbered) < len(found) or not rising or len(shapes) < 3:
        return lines
    return [_NUMBER.sub("", line) for line in lines]


def _once(text: str) -> str:
    """The shortest text that gives this one when repeated."""
    return text[: (text * 2).find(text, 1)]


def _without_lead(lines: list[str]) -> list[str]:
    """Whatever stands before a traceback's first line and before its frames too is a prefix, of whatever form."""
    first = next((line for line in lines if _TRACEBACK in line and "\r" not in line), "").partition(_TRACEBACK)[0]
    if not split(first).message.strip() or len(first) > _NEAR or LOGGED_WARNING.search(first):
        return lines
    own = re.split(r"(?=\[rank\d|\[default\d|\[\d+,\d+\]<)", first)[0]
    lead = re.compile(re.sub(r"\d+", r"\\d+", re.escape(own)))
    if not any(lead.match(line) and 'File "' in line for line in lines):
        return lines
    return [line[found.end() :] if (found := lead.match(line)) else line for line in lines]


def _unwrapped(lines: list[str], matching: Matching) -> list[str]:
    """Joins lines that were broken at a fixed width, within words or between them."""
    width = max((len(line) for line in lines if " " in line.strip()), default=0)
    if width not in _WIDTHS:
        return lines
    rests = [re.sub(r"^(?:> ?)+", "", line) for line in lines[1:]]
    broken = [
        index
        for index, rest in enumerate(rests)
        if len(lines[index]) + 1 + len(rest.partition(" ")[0]) > width
        and not _NEW_RECORD.match(rest)
        and split(rest).message == rest
    ]
    full = {lines[index] for index in broken if len(lines[index]) == width}
    # Lines that stop short of the width show that the breaks are between words.
    within_words = len(full) * 2 > len({lines[index] for index in broken}) and (len(full) > 1 or width % 10 == 0)
    evident = len(full) > 2 if within_words else sum(rests[index][0].islower() for index in broken) > 2
    joined = list(lines)
    for index in reversed(broken):
        line, rest = lines[index], joined[index + 1][len(lines[index + 1]) - len(rests[index]) :]
        glues = ["", " "] if len(line) == width else [" "]
        likely = glues[0 if within_words else -1]
        if (within_words and len(line) < width - 1) or not (evident or _may_go_on(line, rest[:_NEAR], width, matching)):
            likely = "\n"
        glue = _best(line, likely, glues, rest[:_NEAR], matching)
        if glue != "\n":
            joined[index], joined[index + 1] = line + glue + rest, ""
    return joined


def _may_go_on(line: str, rest: str, width: int, matching: Matching) -> bool:
    """In a text that may not be wrapped at all. Some line is always the longest, and the next may be a message."""
    if rest[0].isupper() or line.endswith("."):
        return False
    return line.endswith((":", ",", ";", "(")) or len(line) == width in _USUAL_WIDTHS or not matching(f"{rest}\n")


def _best(line: str, likely: str, glues: list[str], rest: str, matching: Matching) -> str:
    """The likely one, unless another mends a message."""
    others = [glue for glue in glues if glue != likely]
    known = matching(line + likely + rest) | matching(line) | matching(rest) if others else set()
    return next((glue for glue in others if matching(line + glue + rest) - known), likely)
