"""What a snapshot holds.

Launchers are not stored. Reading a command is pure, so the command and the surveyor's answers give the Job again, in
whatever shape a later release has for it. Every field that is added here, or to a model that it holds, needs a default.
"""

from msgspec import Struct, field

from rankdoctor.launch.launcher import Path
from rankdoctor.model.launcher_env import LauncherEnv, Note
from rankdoctor.model.report import Report, Unchecked
from rankdoctor.model.skipped import Skipped
from rankdoctor.model.views import ProbeResult
from rankdoctor.text.words import name_of


class StoredLookup(Struct, frozen=True):
    """A question about a station, and its answer."""

    place: str
    word: str
    files: tuple[str, ...]
    queries: tuple[str, ...]
    launcher_env: LauncherEnv | None = field(name="station")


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


class StoredGroup(Struct, frozen=True):
    """One group of ranks."""

    place: str
    words: tuple[str, ...]
    launchers: tuple[str, ...]
    """Its launchers, for people."""
    granted: tuple[str | None, ...]
    """Each launcher's allocation."""
    probe_result: ProbeResult = field(name="sighting")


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
    launcher_envs: tuple[StoredLookup, ...] = field(default=(), name="stations")
    expansions: tuple[Expansion, ...] = ()
    replays: tuple[Replayed, ...] = ()
    skipped: tuple[SkippedLines, ...] = ()
    groups: tuple[StoredGroup, ...]
    report: Report
    """As it was then, with the fixes that were tried."""
    asides: tuple[Unchecked, ...] = ()
    """Those of its unchecked entries that no rule gave."""
    from_scripts: tuple[int, ...] = ()
    """The indexes of the report's findings that rest on a script's text. The stored script is too reduced to lint."""


def place_of(path: Path) -> str:
    """Names a place in a command by the user's own words: `ssh:0 mpirun:1`."""
    return " ".join(f"{name_of(launcher.words[0]) if launcher.words else ''}:{branch}" for launcher, branch in path)
