"""Slurm's reasons for a job's state, in plain words."""

import re
from functools import cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from rankdoctor.data import load
from rankdoctor.model.slurm_job import Topic


class Reason(Struct, frozen=True, forbid_unknown_fields=True):
    pattern: str
    meaning: str
    outlook: Literal["passes", "passes-if-it-fits", "needs-somebody", "unsettled", "ended"]
    topics: tuple[Topic, ...] = ()
    advice: str = ""


class Reasons(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    resources: dict[str, str]
    reasons: tuple[Reason, ...]


@cache
def reasons() -> Reasons:
    """Load the table."""
    return load("slurm_reasons", Reasons)


@cache
def explain_reason(text: str) -> Reason | None:
    """Return the record for a reason code or sentence, or None for one that the table lacks."""
    table = reasons()
    resources = f"(?P<resource>{'|'.join(table.resources)})"
    for reason in table.reasons:
        if match := re.fullmatch(reason.pattern.replace("<resource>", resources), text, re.S):
            resource = table.resources.get(match.groupdict().get("resource") or "", "")
            return replace(reason, meaning=reason.meaning.replace("<resource>", resource))
    return None
