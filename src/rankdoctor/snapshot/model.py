"""What a snapshot holds.

Hops are not stored. Reading a command is pure, so the command and the surveyor's answers give the Job again, in
whatever shape a later release has for it. Every field that is added here, or to a model that it holds, needs a default.
"""

from msgspec import Struct

from rankdoctor.launch.launcher import Path
from rankdoctor.model.launcher_env import Note, Station
from rankdoctor.model.report import Report, Unchecked
from rankdoctor.model.skipped import Skipped
from rankdoctor.model.views import Sighting
from rankdoctor.text.words import name_of


class Looked(Struct, frozen=True):
    """A question about a station, and its answer."""

    place: str
    word: str
    files: tuple[str, ...]
    queries: tuple[str, ...]
    station: Station | None


class Expansion(Struct, frozen=True):
    place: str
    words: tuple[str, ...]
    fields: tuple[tuple[str, ...], ...] | None


class Replayed(Struct, frozen=True):
    place: str
    notes: tuple[Note, ...]


class SkippedLines(Struct, frozen=True):
    """The lines that a check left out of one shell text. The stored text lacks the arguments that they follow from."""

    place: str
    before_launches: tuple[tuple[Skipped, ...], ...]
    others: tuple[Skipped, ...]


class Seen(Struct, frozen=True):
    """One group of ranks."""

    place: str
    words: tuple[str, ...]
    launchers: tuple[str, ...]
    """Its hops, for people."""
    granted: tuple[str | None, ...]
    """Each hop's allocation."""
    sighting: Sighting


class Snapshot(Struct, frozen=True, kw_only=True):
    taken: str
    command: tuple[str, ...]
    listed: tuple[str, ...] = ()
    """The hosts of `--hosts`."""
    deep: bool = False
    submit: bool = False
    host: str
    cwd: str
    env: dict[str, str]
    """These three are of the shell in which rankdoctor was started."""
    stations: tuple[Looked, ...] = ()
    expansions: tuple[Expansion, ...] = ()
    replays: tuple[Replayed, ...] = ()
    skipped: tuple[SkippedLines, ...] = ()
    groups: tuple[Seen, ...]
    report: Report
    """As it was then, with the fixes that were tried."""
    asides: tuple[Unchecked, ...] = ()
    """Those of its unchecked entries that no rule gave."""


def place_of(path: Path) -> str:
    """Names a place in a command by the user's own words: `ssh:0 mpirun:1`."""
    return " ".join(f"{name_of(hop.words[0]) if hop.words else ''}:{branch}" for hop, branch in path)
