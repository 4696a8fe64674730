"""Parses a snapshot's command again, using the stored answers in place of launches."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from rankdoctor.engine.context import JobContext, Shell
from rankdoctor.engine.judge import Judgement
from rankdoctor.engine.links import Links
from rankdoctor.engine.loop import ask_and_judge
from rankdoctor.launch.grammar import UsageError
from rankdoctor.launch.job import read_job
from rankdoctor.launch.launcher import Grant, Launcher, LaunchPoint, Path
from rankdoctor.launch.python.queries import identity
from rankdoctor.launch.remote.hostlist import HostList
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.submission import Submission
from rankdoctor.model.admission import Admission
from rankdoctor.model.launcher_env import LauncherEnv, Note
from rankdoctor.model.questions import Asked, Question
from rankdoctor.model.views import ProbeResult
from rankdoctor.snapshot.model import Expansion, Snapshot, place_of
from rankdoctor.text.words import Argv, name_of


class StoredCollector:
    """The answers that a snapshot holds for one group of ranks. It cannot be asked for more."""

    max_rounds = 0

    def __init__(self, probe_result: ProbeResult) -> None:
        self.probe_result = probe_result

    def ask(self, asked: Asked) -> Mapping[Question[Any], Exception]:
        return {}


class Replayer:
    """An `EnvResolver` that looks answers up by their place in the command, so the order of asking does not matter."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.submit = snapshot.submit
        self.grants: dict[Launcher, Grant] = {}
        self.missed: list[str] = []
        """Descriptions of what was asked for and is not in the snapshot."""
        self._snapshot = snapshot
        self._turns: Counter[tuple[str, str]] = Counter()

    def judge(self, ignored: Collection[str]) -> tuple[JobContext, Judgement] | None:
        """Run the rules on the stored answers. Return None if this release finds other launches in the command."""
        snapshot = self._snapshot
        listed = partial(HostList, hosts=list(snapshot.listed), directory=snapshot.cwd, seconds=0)
        try:
            job = read_job(list(snapshot.command), self, listed if snapshot.listed else None, self._build)
        except UsageError:
            return None
        if [place_of(group.path) for group in job.groups] != [stored_group.place for stored_group in snapshot.groups]:
            return None
        pairs = list(zip(job.groups, snapshot.groups, strict=True))
        for group, stored_group in pairs:
            for launcher, granted in zip(group.launchers, stored_group.granted, strict=False):
                if granted:
                    self.grants[launcher] = Grant(granted)
        shell = Shell(snapshot.host, snapshot.cwd, snapshot.env, Links(dict(snapshot.links)))
        collectors = {group: StoredCollector(stored_group.probe_result) for group, stored_group in pairs}
        return ask_and_judge(collectors, partial(JobContext, job, shell, deep=snapshot.deep), ignored)

    def launcher_env(self, path: Path, word: str, files: Sequence[str], queries: Sequence[Argv]) -> LauncherEnv | None:
        place, asked = place_of(path), [identity(" ".join(query)) for query in queries]
        there = [each for each in self._snapshot.launcher_envs if each.place == place]
        same = [each for each in there if each.word == word]
        known = {name for each in there for name in (*each.files, *map(identity, each.queries))}
        if not same:
            self.missed.append(f"what `{word}` names")
        self.missed += [f"`{each}`" for each in files if each not in known]
        self.missed += [f"a question to `{name_of(word)}`" for each in asked if each not in known]
        if not same or (launcher_env := same[self._next_index(place, word, len(same))].launcher_env) is None:
            return None
        launcher_envs = [each.launcher_env for each in there if each.launcher_env]
        return replace(
            launcher_env,
            texts={name: text for each in launcher_envs for name, text in each.texts.items() if name in files},
            outputs={
                name: text for each in launcher_envs for name, text in each.outputs.items() if identity(name) in asked
            },
        )

    def expand(self, path: Path, words: Argv) -> list[Argv] | None:
        place = place_of(path)
        stored = [each for each in self._snapshot.expansions if each.place == place]
        there = [each for each in (*map(_only_expanded_words, stored), *stored) if len(each.words) == len(words)]
        if not there:
            self.missed.append("the values of the shell's words")
            return None
        # Masking may have changed a word in one of the two places alone.
        fields = next((each for each in there if list(each.words) == words), there[-1]).fields
        return None if fields is None else [list(each) for each in fields]

    def notes(self, path: Path) -> list[Note]:
        place = place_of(path)
        there = [each for each in self._snapshot.replays if each.place == place]
        if not there:
            self.missed.append("the files that the shell text sources")
            return []
        return list(there[self._next_index(place, "", len(there))].notes)

    def admission(self, path: Path, submission: Submission) -> Admission | None:
        return self._snapshot.admissions.get(place_of(path))

    def _build(self, kind: type[Launcher], words: Argv, site: LaunchPoint) -> Launcher:
        """Build a launcher, and restore its skipped lines as they were analysed while their arguments were known."""
        launcher = kind(words, site)
        stored = next((each for each in self._snapshot.skipped if each.place == place_of(site.path)), None)
        if isinstance(launcher, ShellTextLauncher) and stored and len(stored.before_launches) == len(launcher.skipped):
            launcher.skipped, launcher.others = [list(lines) for lines in stored.before_launches], list(stored.others)
        return launcher

    def _next_index(self, place: str, word: str, answers: int) -> int:
        """Return the index of the next answer. A repeated question gets its answers in order, then the last again."""
        self._turns[place, word] += 1
        return min(self._turns[place, word], answers) - 1


def _only_expanded_words(stored: Expansion) -> Expansion:
    """Keep only the words that needed expansion. A snapshot may hold a whole line, in which those are empty."""
    fields = stored.fields and tuple(each for word, each in zip(stored.words, stored.fields, strict=False) if not word)
    return replace(stored, words=tuple(word for word in stored.words if not word), fields=fields)
