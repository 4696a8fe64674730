"""Writes the patch that `lint --diff` prints. It ends up in CI logs, so it holds no credential."""

import difflib
import os
import re
from collections.abc import Iterator

from rankdoctor.probe.secrets import MASK
from rankdoctor.redact.detect.arguments import unusual_tokens
from rankdoctor.redact.detect.credentials import without
from rankdoctor.redact.masking import Masker
from rankdoctor.text.source import Source

_CONTEXT_LINES = 3
_WITHIN_LINE = re.compile(r"[^\r\n]+")
_LOGS_IN = re.compile(r"(?i)passw|\b(login|kinit)\b")
"""On such a line a password may be a plain word, with no name in front of it."""


def patch(old: Source, new: Source) -> str:
    """Return the changes in the form that `patch -p1` takes.

    A hunk's context stops short of any line that may hold a credential. In a changed line, credentials are masked.
    """
    if (old.text, old.bom) == (new.text, new.bom):
        return ""
    masker = Masker(os.environ)
    masker.learn([old.text])
    before, after = (_lines(each.saved_text) for each in (old, new))
    shown_before, shown_after = (_masked_lines(lines, masker) for lines in (before, after))
    doubtful = {at for at, line in enumerate(before) if line != shown_before[at] or _LOGS_IN.search(line)}

    path = os.path.relpath(old.path)
    lines = [f"--- a/{path}\n", f"+++ b/{path}\n"]
    matcher = difflib.SequenceMatcher(None, before, after)
    for group in matcher.get_grouped_opcodes(_context_size(matcher, doubtful)):
        lines.append(f"@@ -{_range(group[0][1], group[-1][2])} +{_range(group[0][3], group[-1][4])} @@\n")
        for tag, old_start, old_end, new_start, new_end in group:
            lines += _marked(" " if tag == "equal" else "-", shown_before[old_start:old_end])
            if tag != "equal":
                lines += _marked("+", shown_after[new_start:new_end])
    if any(MASK in line for line in lines):
        lines.insert(0, f"# What may be a credential is masked, so only --fix can apply this patch of {path}.\n")
    return "".join(lines)


def _context_size(matcher: "difflib.SequenceMatcher[str]", doubtful: set[int]) -> int:
    """Return the most lines of context that show none of the doubtful lines."""
    changes = [(start, end) for tag, start, end, _, _ in matcher.get_opcodes() if tag != "equal"]
    unchanged = doubtful - {at for start, end in changes for at in range(start, end)}
    for size in range(_CONTEXT_LINES):
        if any(start - size - 1 in unchanged or end + size in unchanged for start, end in changes):
            return size
    return _CONTEXT_LINES


def _lines(text: str) -> list[str]:
    """Split text at line feeds alone, and keep them."""
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])


def _masked_lines(lines: list[str], masker: Masker) -> list[str]:
    """Mask each line. They are read together, since a value's name may be on the line above it."""
    text = "".join(lines)
    places = [*masker.places(text), *(token.span() for token in unusual_tokens(text))]
    # A value of several lines is masked line by line, so that the hunks keep their sizes.
    pieces = [piece.span() for start, end in places for piece in _WITHIN_LINE.finditer(text, start, end)]
    return _lines(without(text, pieces))


def _range(start: int, end: int) -> str:
    """Write the line numbers of a hunk. An empty range is named by the line before it."""
    return f"{start + 1},{end - start}" if end > start else f"{start},0"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line if line.endswith("\n") else f"{mark}{line}\n\\ No newline at end of file\n"
