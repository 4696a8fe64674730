"""Writes a changed launch back into shell text, touching only the words that differ."""

import os
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from rankdoctor.text.words import Argv, frozen, written


class WordSpan(NamedTuple):
    """The byte range of a word in a launch line, and the fields that the shell expanded it to.

    A span of zero width stands for something other than a word, such as a here-document, and cannot be edited.
    """

    start: int
    end: int
    fields: Argv
    fixed: bool
    """The word is literal: it contains no expansion."""


class Splice(NamedTuple):
    start: int
    end: int
    text: str
    is_unfit: bool = False
    """The splice is unfit to offer as an edit, usually because it replaces a variable with its current value."""


def splices(source: bytes, spans: Sequence[WordSpan], words: Argv) -> list[Splice]:
    """Return the splices that make the line at `spans` expand to `words`."""
    spans = [each for each in spans if each.fields]
    old = [field for each in spans for field in each.fields]
    blocks = SequenceMatcher(None, frozen(old), frozen(words), autojunk=False).get_matching_blocks()
    found: list[Splice] = []
    changed: list[WordSpan] = []
    at = done = 0
    end = spans[0].start

    def replace(new: Argv, before: WordSpan | None) -> None:
        text = written(new)
        touched = changed or ([before] if before and new else [])
        if any(each.start == each.end for each in touched):
            found.append(Splice(end, end, "", is_unfit=True))
        elif changed:
            # A deleted word takes the blank before it along.
            start = changed[0].start - (not new and source[changed[0].start - 1 : changed[0].start] == b" ")
            gone = [
                each for each in changed if not each.fixed and os.fsdecode(source[each.start : each.end]) not in text
            ]
            is_unfit = any(len(each.fields) > 1 or " " in each.fields[0] or each.fields[0] in text for each in gone)
            found.append(Splice(start, changed[-1].end, text, is_unfit))
        elif new:
            found.append(Splice(before.start, before.start, f"{text} ") if before else Splice(end, end, f" {text}"))

    for span in spans:
        size = len(span.fields)
        moved = next((at - a + b for a, b, count in blocks if a <= at and at + size <= a + count), None)
        if moved is None:
            changed.append(span)
        else:
            replace(words[done:moved], span)
            changed, done = [], moved + size
        at, end = at + size, span.end
    replace(words[done:], None)
    return found


def spliced(source: bytes, changes: Sequence[Splice]) -> str:
    for start, end, text, _ in sorted(set(changes), reverse=True):
        source = source[:start] + os.fsencode(text) + source[end:]
    return os.fsdecode(source)
