"""Keeps what a check learns, and makes a snapshot of it that holds no credential."""

from collections.abc import Sequence
from datetime import datetime, timezone

from rankdoctor.engine.context import Scene
from rankdoctor.engine.judge import Judgement
from rankdoctor.launch.launcher import Hop, Path, Surveyor
from rankdoctor.launch.remote.hostlist import HostList
from rankdoctor.launch.shell.text import TextHop
from rankdoctor.model.launcher_env import Note, Station
from rankdoctor.model.report import Report
from rankdoctor.redact.private import nodes_of
from rankdoctor.redact.rewriting import Sharer
from rankdoctor.snapshot.model import Expansion, Looked, Replayed, Seen, SkippedLines, Snapshot, place_of
from rankdoctor.snapshot.reducing import reduced
from rankdoctor.text.words import Argv, frozen, name_of

_LAUNCHERS = {"openmpi4": "Open MPI", "openmpi5": "Open MPI", "mpich": "MPICH", "intelmpi": "Intel MPI"}


class Recorder:
    """A Surveyor that notes another's answers."""

    def __init__(self, surveyor: Surveyor) -> None:
        self.submit = surveyor.submit
        self._surveyor = surveyor
        self._stations: list[Looked] = []
        self._expansions: list[Expansion] = []
        self._replays: list[Replayed] = []

    def station(self, path: Path, word: str, files: Sequence[str], queries: Sequence[Argv]) -> Station | None:
        station = self._surveyor.station(path, word, files, queries)
        self._stations.append(Looked(place_of(path), word, tuple(files), tuple(map(" ".join, queries)), station))
        return station

    def expand(self, path: Path, words: Argv) -> list[Argv] | None:
        fields = self._surveyor.expand(path, words)
        kept = None if fields is None else tuple(map(tuple, fields))
        self._expansions.append(Expansion(place_of(path), tuple(words), kept))
        return fields

    def notes(self, path: Path) -> list[Note]:
        notes = self._surveyor.notes(path)
        self._replays.append(Replayed(place_of(path), tuple(notes)))
        return notes

    def snapshot(self, scene: Scene, listed: list[str], report: Report, judgement: Judgement) -> Snapshot:
        sharer = Sharer()
        groups = tuple(
            Seen(
                place_of(group.path),
                tuple(frozen(group.program.words)),
                tuple(map(_launcher, group.hops)),
                tuple(hop.granted for hop in group.hops),
                sharer.rewrite(sighting),
            )
            for group, sighting in scene.sightings.items()
        )
        snapshot = Snapshot(
            taken=datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
            command=report.checked or (),
            listed=tuple(listed),
            deep=scene.deep,
            submit=self.submit,
            host=scene.shell.host,
            cwd=scene.shell.cwd,
            env=scene.shell.env,
            stations=tuple(self._stations),
            expansions=tuple(self._expansions),
            replays=tuple(self._replays),
            skipped=tuple(
                SkippedLines(place_of(path), tuple(map(tuple, hop.skipped)), tuple(hop.others))
                for path, hop in nodes_of(scene.job)
                if isinstance(hop, TextHop)
            ),
            groups=groups,
            report=report,
            asides=tuple(each for each in report.unchecked if each not in judgement.unchecked),
        )
        return reduced(snapshot, scene.job)


def _launcher(hop: Hop) -> str:
    executable = hop.station.executable if hop.station else None
    mpi = executable.mpi_launcher if executable else None
    details = [
        f"{_LAUNCHERS[mpi.kind]} {mpi.version}".strip() if mpi else None,
        executable.path if executable else None,
    ]
    told = ", ".join(filter(None, details))
    return ("ssh" if isinstance(hop, HostList) else name_of(hop.words[0])) + f" ({told})" * bool(told)
