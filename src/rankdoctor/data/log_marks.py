"""Lines of a log that name no cause, but say who ran where, who waited and who ended how."""

from typing import Literal

from msgspec import Struct

from rankdoctor.data import load
from rankdoctor.data.signatures import Signature
from rankdoctor.model.report import Candidate

Kind = Literal[
    "roster", "nested", "wait", "victim", "differs", "death", "stop", "failure", "success", "traceback", "exception",
    "python", "setting", "disagree", "farewell", "start",
]  # fmt: skip
"""Each is described in `log_marks.toml`."""


class Mark(Struct, frozen=True, forbid_unknown_fields=True):
    kind: Kind
    patterns: tuple[str, ...]
    source: str
    before: tuple[str, ...] = ()
    """Patterns that add fields from the speaker's previous lines."""
    details: tuple[str, ...] = ()
    """Patterns that add fields from the same line or the speaker's next lines."""


class Hint(Struct, frozen=True, forbid_unknown_fields=True):
    """What to try on a failure that no signature knows, if its text has these words."""

    words: str
    candidate: Candidate


class Marks(Struct, frozen=True, forbid_unknown_fields=True):
    mark: tuple[Mark, ...]
    hint: tuple[Hint, ...]
    conclusion: tuple[Signature, ...]
    """The findings that follow from marks. They have no patterns."""


def read_marks() -> Marks:
    return load("log_marks", Marks)
