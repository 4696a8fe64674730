"""Records an internal error in a report. It loses one part of the report and sets the exit status."""

import os
from collections.abc import Iterable

from rankdoctor.model.report import Unchecked

_OPENING = "an internal error stopped it"


def own_fault(what: str, error: Exception) -> Unchecked:
    """Describe the part that was lost, with what a bug report needs."""
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    why = f"{_OPENING}, which says nothing about the job ({type(error).__name__} at {place}: {str(error)[:200]})"
    return Unchecked(what, why, required=True)


def own_faults(unchecked: Iterable[Unchecked]) -> list[Unchecked]:
    """Pick the entries that `own_fault` made."""
    return [each for each in unchecked if each.why.startswith(_OPENING)]
