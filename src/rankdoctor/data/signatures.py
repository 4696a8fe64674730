"""The messages that `explain` knows. Each TOML file in `signatures/` is a list of `[[signature]]` tables."""

import os
from pathlib import Path
from typing import Literal

import msgspec.toml
from msgspec import Struct

from rankdoctor.data.site import site, site_path
from rankdoctor.model.report import Category, Confidence

SITE_DIRECTORIES = "RANKDOCTOR_SIGNATURES"
"""This variable lists a site's own signature directories, separated by colons."""

Condition = str
"""This tests a job's traits, as in `vllm or sglang, not amd`. A comma means "and". An empty condition always holds."""


def terms(condition: Condition) -> list[tuple[bool, list[str]]]:
    """Parse a condition into pairs of whether one of the names must hold or none may, and the names."""
    parts = [part.strip() for part in condition.split(",") if part.strip()]
    return [(not part.startswith("not "), part.removeprefix("not ").split(" or ")) for part in parts]


class BadSignatures(Exception):
    """A file of signatures cannot be used."""


class Cause(Struct, frozen=True, forbid_unknown_fields=True):
    """One of the causes that a message may have."""

    category: Category
    title: str
    check: str
    """This command or observation tells the cause apart from the others. It also says how to fix the cause."""
    when: Condition = ""
    """The cause is offered only for such a job."""
    likelier: Condition = ""
    """For such a job, the cause is offered first."""


class Variant(Struct, frozen=True, forbid_unknown_fields=True):
    """The fix for one kind of job, with its own headline if it needs one."""

    fix: str
    when: Condition = ""
    match: dict[str, str] = {}
    """Each of these fields of the line must contain its pattern. The field `line` is the whole message."""
    title: str = ""


class Signature(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A known log message and what it means. `title`, `fix` and the candidates may use fields, as in `{subject}`."""

    id: str
    role: Literal["cause", "fallout", "harmless"]
    """cause: the message is the fault, or as close to it as the log gets.
    fallout: it follows from another process's failure or wraps an error, and shows that the job failed.
    harmless: healthy jobs print it, and no other signature may match its line."""
    patterns: tuple[str, ...]
    """Each pattern is searched for in one line, and its named groups are the fields.

    `subject` is the thing at fault. `rank` and `host` name the culprit if that is not the speaker (the process that
    printed the line). `own_host` is the speaker's host.
    """
    details: tuple[str, ...] = ()
    """These patterns add fields from the same line or the speaker's next lines."""
    before: tuple[str, ...] = ()
    """If given, one of these must match the speaker's last few lines, such as the code that raised. They add fields."""
    category: Category = "unknown"
    """The category is `unknown` for a message that establishes no cause. It then has candidates."""
    confidence: Confidence = "likely"
    """This says how certain the category is from this message alone."""
    effect: Literal["stops", "may-stop", "slows"] = "stops"
    """stops: the job has failed.
    may-stop: jobs survive it, so it counts only in a log that shows a failure.
    slows: it is a warning even if the job ran."""
    title: str
    beside: tuple[str, ...] = ()
    """The message counts only if the log also has one of these signatures. Here and below, ids may contain `*`."""
    unless: tuple[str, ...] = ()
    """The message does not count if the log has one of these signatures."""
    explains: tuple[str, ...] = ()
    """These causes follow from this one, or say the same less precisely, wherever they are in the log."""
    times: int = 1
    """The message counts only if this many lines match."""
    blames: Literal["speaker", "nobody"] | None = None
    """This says whether the process that prints the message is at fault.

    By default it is, for a cause in any category but `network`, `rendezvous`, `ssh` and `unknown`.
    """
    candidates: tuple[Cause | str, ...] = ()
    """A string names one of the causes in `advice.toml`."""
    fix: str = ""
    variants: tuple[Variant, ...] = ()
    """The first that applies replaces `fix`."""
    retry: Literal["no", "yes", "without-hosts"] | None = "no"
    source: str
    examples: tuple[str, ...]
    """Each pattern matches at least one example."""


class _File(Struct, forbid_unknown_fields=True):
    signature: list[Signature] = []


def signature_files() -> list[Path]:
    """Return rankdoctor's own signature files, then the site's."""
    directories = [
        Path(__file__).with_suffix(""),
        *map(Path, site().signature_directories),
        *map(Path, filter(None, os.environ.get(SITE_DIRECTORIES, "").split(":"))),
    ]
    try:
        return [path for directory in directories for path in sorted(directory.iterdir()) if path.match("[!.]*.toml")]
    except OSError as error:
        raise BadSignatures(
            f"{error.filename}, named in {SITE_DIRECTORIES} or {site_path()}: {error.strerror}"
        ) from None


def read_signatures(path: Path) -> list[Signature]:
    try:
        return msgspec.toml.decode(path.read_text("utf-8-sig"), type=_File).signature
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise BadSignatures(f"{path}: {error}") from None
