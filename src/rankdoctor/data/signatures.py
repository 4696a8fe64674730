"""The messages that `explain` knows. Each TOML file in `signatures/` is a list of `[[signature]]` tables."""

import os
from pathlib import Path
from typing import Literal

import msgspec.toml
from msgspec import Struct

from rankdoctor.model.report import Category, Confidence

SITE_DIRECTORIES = "RANKDOCTOR_SIGNATURES"
"""The variable that lists a site's own directories, with colons between them."""


class BadSignatures(Exception):
    """A file of signatures cannot be used."""


class Cause(Struct, frozen=True, forbid_unknown_fields=True):
    """One of the causes that a message may have."""

    category: Category
    title: str
    check: str
    """The command or observation that separates it from the others."""


class Signature(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """`title`, `fix` and the candidates' texts may name fields, as in `{subject}`."""

    id: str
    role: Literal["cause", "fallout", "harmless"]
    """cause: this is the fault, or as near as the log gets. fallout: it follows from another process's failure, or
    wraps an error; it shows that the job failed. harmless: healthy jobs print it, and no other signature may
    match its line."""
    patterns: tuple[str, ...]
    """Each is searched for in one line. Named groups are the fields: `subject` is the thing at fault, and `rank` and
    `host` name the culprit where that is not the speaker. `own_host` is the speaker's."""
    details: tuple[str, ...] = ()
    """Patterns that add fields from the same line or the speaker's next lines."""
    before: tuple[str, ...] = ()
    """If given, one of these must match the speaker's last few lines, such as the code that raised. They add fields."""
    category: Category = "unknown"
    """`unknown` for a message that establishes no cause, which then has candidates."""
    confidence: Confidence = "likely"
    """Of the category, from this message alone."""
    effect: Literal["stops", "may-stop", "slows"] = "stops"
    """stops: the job has failed. may-stop: jobs survive it, so it counts only in a log that shows a failure.
    slows: a warning even when the job ran."""
    title: str
    beside: tuple[str, ...] = ()
    """It counts only if the log also has one of these signatures. Here and below, ids may hold `*`."""
    unless: tuple[str, ...] = ()
    """It does not count if the log has one of these."""
    explains: tuple[str, ...] = ()
    """The causes that follow from this one, or say the same less exactly, wherever they stand in the log."""
    times: int = 1
    """It counts only if this many lines match."""
    blames: Literal["speaker", "nobody"] | None = None
    """Whether the process that prints it is the one at fault. Unless given, it is for a cause in any category but
    `network`, `rendezvous`, `ssh` and `unknown`."""
    candidates: tuple[Cause, ...] = ()
    fix: str = ""
    retry: Literal["no", "yes", "without-hosts"] | None = "no"
    source: str
    examples: tuple[str, ...]
    """Each pattern matches at least one."""


class _File(Struct, forbid_unknown_fields=True):
    signature: list[Signature] = []


def signature_files() -> list[Path]:
    """rankdoctor's own files, then the site's."""
    directories = [
        Path(__file__).with_suffix(""),
        *map(Path, filter(None, os.environ.get(SITE_DIRECTORIES, "").split(":"))),
    ]
    try:
        return [path for directory in directories for path in sorted(directory.iterdir()) if path.match("[!.]*.toml")]
    except OSError as error:
        raise BadSignatures(f"{error.filename}, named in {SITE_DIRECTORIES}: {error.strerror}") from None


def read_signatures(path: Path) -> list[Signature]:
    try:
        return msgspec.toml.decode(path.read_text("utf-8-sig"), type=_File).signature
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise BadSignatures(f"{path}: {error}") from None
