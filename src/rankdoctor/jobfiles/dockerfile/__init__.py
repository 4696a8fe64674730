"""Reads what a Dockerfile says about the image that it builds."""

import re

from rankdoctor.jobfiles.workload import Recipe
from rankdoctor.text.source import Source

_OPENING = 20_000
_SKIPPED = re.compile(r"^[ \t]*#.*\n|[\\`][ \t]*\r?\n", re.M)
_MAY_OPEN = re.compile(r"(?:\s|#.*\n)*(?:FR|AR|[FA]?[\\`])", re.I)
"""This rules out most other files at their first word."""
_FROM = re.compile(r"FROM(?:\s+--\S+)*\s+\S+(?:\s+AS\s+\S+)?", re.I)


def claims(source: Source) -> bool:
    """Return whether the file's first instruction, after any ARG, is a FROM."""
    if not _MAY_OPEN.match(source.text, 0, _OPENING):
        return False
    lines = (line.strip() for line in _SKIPPED.sub("", source.text[:_OPENING]).split("\n"))
    return bool(_FROM.fullmatch(next((line for line in lines if line.upper().split()[:1] not in ([], ["ARG"])), "")))


def read(source: Source) -> Recipe:
    """Read the Dockerfile's last stage, or raise `Unreadable`."""
    from rankdoctor.jobfiles.dockerfile.stages import last_stage

    return last_stage(source)
