"""A mark is a log line that names no cause, but shows where a rank ran, that it waited, or how it ended."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from rankdoctor.data import load
from rankdoctor.data.signatures import Signature
from rankdoctor.model.report import Candidate

Kind = Literal[
    "roster", "nested", "wait", "victim", "differs", "death", "stop", "failure", "success", "traceback", "exception",
    "python", "setting", "disagree", "farewell", "start", "joined", "report", "cancel", "requeue", "restart",
    "shutdown",
]  # fmt: skip
"""`log_marks.toml` and `exit_reports.toml` describe each kind."""


class Mark(Struct, frozen=True, forbid_unknown_fields=True):
    kind: Kind
    patterns: tuple[str, ...]
    source: str
    before: tuple[str, ...] = ()
    """These patterns add fields from the speaker's previous lines."""
    details: tuple[str, ...] = ()
    """These patterns add fields from the same line or the speaker's next lines."""
    fixed: dict[str, str] = {}
    """Every line that matches has these fields."""


class Hint(Struct, frozen=True, forbid_unknown_fields=True):
    """What to try for a failure that matches no signature, if its text has these words."""

    words: str
    candidate: Candidate


class Marks(Struct, frozen=True, forbid_unknown_fields=True):
    mark: tuple[Mark, ...]
    hint: tuple[Hint, ...]
    conclusion: tuple[Signature, ...]
    """These findings are inferred from marks, and have no patterns."""


def read_marks() -> Marks:
    marks = load("log_marks", Marks)
    return replace(marks, mark=(*marks.mark, *load("exit_reports", dict[str, tuple[Mark, ...]])["mark"]))
