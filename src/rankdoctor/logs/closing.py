"""Finds the error message that a log ends on, where no launcher or shell says how the program exited."""

import re
from typing import NamedTuple

from rankdoctor.logs.catalog import Catalog
from rankdoctor.logs.last_words import Grade, find_last_words
from rankdoctor.logs.ledger import Ledger, Place
from rankdoctor.logs.messages import unboxed
from rankdoctor.logs.passages import Passage
from rankdoctor.logs.window import Window

_FATAL = re.compile(
    r"(?i).{0,40}\b(?:fatal|panic|severe \(|abort(?:ing)?[:!]|exception in thread \"main|error in routine)"
    r"|ERROR.*\(\S+:\d+\)"
)
_LABELLED = re.compile(r".{0,40}\bERROR\b|\W*(?:\S+: )?(?:[A-Z]\w+)?[Ee]rror\b(?! code:| name:)|\S+: line \d+: ")
"""Further up, a line counts only if it starts like a message. Programs print data with such words in it too."""
_WORDS = re.compile(rb"error|fatal|panic|severe|abort|exception|: line ")
"""A line that either pattern matches has one of these."""
_LINES_AFTER_FATAL, _LINES_AFTER_ERROR = 60, 12
"""A dying program, its script and the scheduler may print this many more lines."""


class Closing(NamedTuple):
    place: Place
    is_fatal: bool
    """The program says that it cannot go on. Other errors may have been survived."""


def find_closing(ledger: Ledger, catalog: Catalog) -> Closing | None:
    passages = [*ledger.passages.closing()]
    if not any(map(_has_error_message, passages)):
        return None
    words = find_last_words(passages, catalog)
    if not words or words.grade < Grade.ERROR:
        return None
    text = words.place.text
    if words.grade == Grade.FATAL and words.distance <= _LINES_AFTER_FATAL and _FATAL.match(text):
        return Closing(words.place, is_fatal=True)
    if words.distance <= _LINES_AFTER_ERROR and _LABELLED.match(text):
        return Closing(words.place, is_fatal=False)
    return None


def _has_error_message(passage: Passage) -> bool:
    """Return whether any line starts like an error message. Healthy programs use such words too, as in "error rate"."""
    window = Window(passage.data, 1)
    lines = (window.line(*window.bounds(found.start())) for found in _WORDS.finditer(passage.data.lower()))
    return any(_FATAL.match(text := unboxed(line.message)) or _LABELLED.match(text) for line in lines)
