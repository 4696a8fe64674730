"""The contents of a snapshot.

Launchers are not stored. Parsing a command is pure, so the command and the resolver's answers give the `Job` again, in
whatever form a later release has for it. Every field that is added here, or to a type used here, needs a default.
"""

from msgspec import Struct, field

from rankdoctor.launch.launcher import Path
from rankdoctor.model.admission import Admission
from rankdoctor.model.launcher_env import LauncherEnv, Note
from rankdoctor.model.report import Report, Unchecked
from rankdoctor.model.skipped import Skipped
from rankdoctor.model.views import ProbeResult
from rankdoctor.text.words import name_of


class StoredLookup(Struct, frozen=True):
    """A request for a launcher's environment, and its answer."""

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
    """The lines that a check skipped in one shell text. They cannot be derived from the stored, reduced text."""

    place: str
    before_launches: tuple[tuple[Skipped, ...], ...]
    others: tuple[Skipped, ...]


class StoredGroup(Struct, frozen=True):
    """One group of ranks."""

    place: str
    words: tuple[str, ...]
    launchers: tuple[str, ...]
    """A description of each launcher, for reports."""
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
    """`host`, `cwd` and `env` describe the shell in which rankdoctor was started."""
    links: tuple[tuple[str, str], ...] = ()
    """The symbolic links on that host which the rules followed, each with its real path."""
    launcher_envs: tuple[StoredLookup, ...] = field(default=(), name="stations")
    expansions: tuple[Expansion, ...] = ()
    replays: tuple[Replayed, ...] = ()
    admissions: dict[str, Admission] = {}
    """What the scheduler said about each job that the command would queue, by its place."""
    skipped: tuple[SkippedLines, ...] = ()
    groups: tuple[StoredGroup, ...]
    report: Report
    """The original report, with the fixes that were tried."""
    asides: tuple[Unchecked, ...] = ()
    """The report's unchecked entries that did not come from a rule."""
    from_scripts: tuple[int, ...] = ()
    """The indexes of the report's findings that rest on a script's text. The stored script is too reduced to lint."""


def place_of(path: Path) -> str:
    """Name a point in a command by the user's own words, such as `ssh:0 mpirun:1`."""
    return " ".join(f"{name_of(launcher.words[0]) if launcher.words else ''}:{branch}" for launcher, branch in path)
