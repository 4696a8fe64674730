"""Whether a log reaches back to before the trouble began. A pasted tail lacks the first error, and who printed it."""

import re

from rankdoctor.data.log_marks import Kind
from rankdoctor.logs.ledger import Ledger
from rankdoctor.logs.speakers import NOBODY, speaker_of_file

_TROUBLE: tuple[Kind, ...] = ("wait", "victim", "disagree", "death", "stop", "failure", "traceback")
_QUIET_LINES = 50
"""More than a stack dump or one of Open MPI's boxes of text, whose last lines look like any output."""
_A_LAUNCHERS_FILE = re.compile(r"(?:\.|std)(?:out|err)(?:\.log|\.txt)?(?:\.gz|\.zst)?$|\.[eo]\d+$")


def shows_the_start(ledger: Ledger) -> bool:
    """Several files, or one that a launcher named, are no paste. Any other must show the job before its trouble."""
    if len(ledger.paths) != 1:
        return True
    if _A_LAUNCHERS_FILE.search(path := ledger.paths[0]) or speaker_of_file(path) != NOBODY:
        return True
    places = [note.place for kind in _TROUBLE for note in ledger.of(kind)]
    places += [each.place for each in ledger.events.values() if each.raised and not each.survived]
    if (trouble := min(places, default=None)) is None or trouble.number > _QUIET_LINES:
        return True
    running = [note.place.offset for note in ledger.of("start") + ledger.of("roster")]
    return any(offset < trouble.offset for offset in (*running, *ledger.first_progress.values()))
