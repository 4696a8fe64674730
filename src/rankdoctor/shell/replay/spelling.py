"""Writes a changed launch back into shell text, touching only the words that differ."""

import os
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from rankdoctor.text.words import Argv, frozen, written


class Span(NamedTuple):
    """A word of a launch line, in bytes of the text, and the fields that the shell made of it.

    One with no width stands for something else than a word, such as a here-document, and cannot be edited.
    """

    start: int
    end: int
    fields: Argv
    fixed: bool
    """It has the same value wherever it is read."""


class Splice(NamedTuple):
    start: int
    end: int
    text: str
    bakes: bool = False
    """It puts today's value of a variable where the text had the variable, or is otherwise no fit edit."""


def splices(source: bytes, spans: Sequence[Span], words: Argv) -> list[Splice]:
    """What makes the line at `spans` give `words`."""
    spans = [each for each in spans if each.fields]
    old = [field for each in spans for field in each.fields]
    blocks = SequenceMatcher(None, frozen(old), frozen(words), autojunk=False).get_matching_blocks()
    found: list[Splice] = []
    lost: list[Span] = []
    at = done = 0
    end = spans[0].start

    def replace(new: Argv, before: Span | None) -> None:
        text = written(new)
        touched = lost or ([before] if before and new else [])
        if any(each.start == each.end for each in touched):
            found.append(Splice(end, end, "", bakes=True))
        elif lost:
            # The blank before a word goes with it.
            start = lost[0].start - (not new and source[lost[0].start - 1 : lost[0].start] == b" ")
            gone = [each for each in lost if not each.fixed and os.fsdecode(source[each.start : each.end]) not in text]
            bakes = any(len(each.fields) > 1 or " " in each.fields[0] or each.fields[0] in text for each in gone)
            found.append(Splice(start, lost[-1].end, text, bakes))
        elif new:
            found.append(Splice(before.start, before.start, f"{text} ") if before else Splice(end, end, f" {text}"))

    for span in spans:
        size = len(span.fields)
        moved = next((at - a + b for a, b, count in blocks if a <= at and at + size <= a + count), None)
        if moved is None:
            lost.append(span)
        else:
            replace(words[done:moved], span)
            lost, done = [], moved + size
        at, end = at + size, span.end
    replace(words[done:], None)
    return found


def spliced(source: bytes, changes: Sequence[Splice]) -> str:
    for start, end, text, _ in sorted(set(changes), reverse=True):
        source = source[:start] + os.fsencode(text) + source[end:]
    return os.fsdecode(source)
