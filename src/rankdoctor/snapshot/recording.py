"""Keeps what a check learns, and makes a snapshot of it that holds no credential."""

from collections.abc import Sequence
from datetime import datetime, timezone

from rankdoctor.engine.context import JobContext
from rankdoctor.engine.judge import Judgement
from rankdoctor.launch.job import nodes_of
from rankdoctor.launch.launcher import EnvResolver, Launcher, Path
from rankdoctor.launch.remote.hostlist import HostList
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.submission import Submission
from rankdoctor.model.admission import Admission
from rankdoctor.model.launcher_env import LauncherEnv, Note
from rankdoctor.model.report import Finding, Report
from rankdoctor.redact.rewriting import Sharer
from rankdoctor.snapshot.model import Expansion, Replayed, SkippedLines, Snapshot, StoredGroup, StoredLookup, place_of
from rankdoctor.snapshot.reducing import reduce_snapshot
from rankdoctor.text.words import Argv, frozen, name_of

_LAUNCHERS = {"openmpi4": "Open MPI", "openmpi5": "Open MPI", "mpich": "MPICH", "intelmpi": "Intel MPI"}


class Recorder:
    """An `EnvResolver` that passes each request to another one, and records the answers."""

    def __init__(self, resolver: EnvResolver) -> None:
        self.submit = resolver.submit
        self._resolver = resolver
        self._launcher_envs: list[StoredLookup] = []
        self._expansions: list[Expansion] = []
        self.grants = resolver.grants
        self._replays: list[Replayed] = []
        self._admissions: dict[str, Admission] = {}

    def launcher_env(self, path: Path, word: str, files: Sequence[str], queries: Sequence[Argv]) -> LauncherEnv | None:
        launcher_env = self._resolver.launcher_env(path, word, files, queries)
        self._launcher_envs.append(
            StoredLookup(place_of(path), word, tuple(files), tuple(map(" ".join, queries)), launcher_env)
        )
        return launcher_env

    def expand(self, path: Path, words: Argv) -> list[Argv] | None:
        fields = self._resolver.expand(path, words)
        kept = None if fields is None else tuple(map(tuple, fields))
        self._expansions.append(Expansion(place_of(path), tuple(words), kept))
        return fields

    def notes(self, path: Path) -> list[Note]:
        notes = self._resolver.notes(path)
        self._replays.append(Replayed(place_of(path), tuple(notes)))
        return notes

    def admission(self, path: Path, submission: Submission) -> Admission | None:
        if admission := self._resolver.admission(path, submission):
            self._admissions[place_of(path)] = admission
        return admission

    def snapshot(
        self,
        context: JobContext,
        listed: list[str],
        report: Report,
        judgement: Judgement,
        from_scripts: Sequence[Finding],
    ) -> Snapshot:
        sharer = Sharer()
        groups = tuple(
            StoredGroup(
                place_of(group.path),
                tuple(frozen(group.program.words)),
                tuple(map(_describe_launcher, group.launchers)),
                tuple(launcher.granted for launcher in group.launchers),
                sharer.rewrite(probe_result),
            )
            for group, probe_result in context.probe_results.items()
        )
        snapshot = Snapshot(
            taken=datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
            command=report.checked or (),
            listed=tuple(listed),
            deep=context.deep,
            submit=self.submit,
            host=context.shell.host,
            cwd=context.shell.cwd,
            env=context.shell.env,
            links=tuple(context.shell.links.followed.items()),
            launcher_envs=tuple(self._launcher_envs),
            expansions=tuple(self._expansions),
            replays=tuple(self._replays),
            admissions=self._admissions,
            skipped=tuple(
                SkippedLines(place_of(path), tuple(map(tuple, launcher.skipped)), tuple(launcher.others))
                for path, launcher in nodes_of(context.job)
                if isinstance(launcher, ShellTextLauncher)
            ),
            groups=groups,
            report=report,
            asides=tuple(each for each in report.unchecked if each not in judgement.unchecked),
            from_scripts=tuple(at for at, each in enumerate(judgement.findings) if each in from_scripts),
        )
        return reduce_snapshot(snapshot, context.job)


def _describe_launcher(launcher: Launcher) -> str:
    executable = launcher.launcher_env.executable if launcher.launcher_env else None
    mpi = executable.mpi_launcher if executable else None
    details = [
        f"{_LAUNCHERS[mpi.kind]} {mpi.version}".strip() if mpi else None,
        executable.path if executable else None,
    ]
    name = "ssh" if isinstance(launcher, HostList) else name_of(launcher.words[0])
    described = ", ".join(filter(None, details))
    return f"{name} ({described})" if described else name
