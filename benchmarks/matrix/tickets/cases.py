"""The tickets and the healthy scripts, as the TOML files here hold them."""

from pathlib import Path
from typing import Literal

import msgspec.toml


class Case(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A job script, job.sh, and how its user submits it. A healthy case has no cause."""

    name: str
    source: str
    script: str
    # A pattern in the output of the job when it works.
    works: str
    command: str = "sbatch job.sh"
    # Shell text that the user runs in the job's directory: first, in the submitting shell, and after submitting.
    before: str = ""
    shell: str = ""
    after: str = ""
    # Shell text that root runs, by host name or "all": before the case, and to undo that afterwards.
    admin: dict[str, str] = {}
    restore: dict[str, str] = {}
    # How many seconds the real job gets.
    patience: int = 90

    cause: str = ""
    # Where the cause can be known before the job starts: from the command, the script, the scheduler and the installed
    # software, without running the application or interpreting its own input files.
    knowable: Literal["login", "nodes", "no"] = "no"
    # A pattern in the real job's output or state, which shows that it went wrong for this cause.
    symptom: str = ""
    # A pattern in a finding that names the cause.
    named_by: str = ""


def load(name):
    """Return the cases of one file."""
    text = Path(__file__).with_name(name).read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[Case]])["case"]


SETS = {"first": load("tickets.toml") + load("healthy.toml"), "second": load("second_set.toml")}
CASES = [case for cases in SETS.values() for case in cases]
