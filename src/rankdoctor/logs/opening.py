"""Tells whether a log begins before the failure. A pasted tail lacks the first error and who printed it."""

import os
import re

from rankdoctor.data.log_marks import Kind
from rankdoctor.logs.ledger import Ledger
from rankdoctor.logs.speakers import NOBODY, speaker_of_file

_FAILURE_MARKS: tuple[Kind, ...] = ("wait", "victim", "disagree", "death", "stop", "failure", "traceback")
_QUIET_LINES = 50
"""This is longer than a stack dump or an Open MPI help box, whose last lines look like ordinary output."""
_LAUNCHER_FILE = re.compile(r"(?:\.|std)(?:out|err)(?:\.log|\.txt)?(?:\.gz|\.zst)?$|\.[eo]\d+$")


def is_named_by_launcher(path: str) -> bool:
    """Return whether a file's name is one that a launcher or a scheduler gives to the output that it collects."""
    return speaker_of_file(path) != NOBODY or _LAUNCHER_FILE.search(os.path.basename(path)) is not None


def includes_job_start(ledger: Ledger) -> bool:
    """Return whether the log includes the time before the failure.

    Several files, or one file that a launcher named, are not a paste. Any other log must show the job running before
    its first failure.
    """
    if len(ledger.paths) != 1 or is_named_by_launcher(ledger.paths[0]):
        return True
    places = [note.place for kind in _FAILURE_MARKS for note in ledger.of(kind)]
    places += [each.place for each in ledger.events.values() if each.raised and not each.survived]
    if (first_failure := min(places, default=None)) is None or first_failure.number > _QUIET_LINES:
        return True
    running = [note.place.offset for note in ledger.of("start") + ledger.of("roster")]
    return any(offset < first_failure.offset for offset in (*running, *ledger.first_progress.values()))
