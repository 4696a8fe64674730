"""A job file's launches as a Job, and what each place in them gets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from rankdoctor.jobfiles import inheritance, pods
from rankdoctor.jobfiles.batch import Batch
from rankdoctor.jobfiles.edits import respelt
from rankdoctor.jobfiles.launchers import Forest, Pod, WholeScript
from rankdoctor.jobfiles.modelled_env import Contents, ModelledEnv
from rankdoctor.jobfiles.mpi_kind import likeliest
from rankdoctor.jobfiles.workload import Manifest, Script, Workload
from rankdoctor.launch.discovery import is_mpi_launcher
from rankdoctor.launch.grammar import UsageError
from rankdoctor.launch.job import Group, Job, read_job
from rankdoctor.launch.launcher import Grant, Launcher, LaunchPoint, Path, Program
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.revision import Revision
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.request import predicted_variables
from rankdoctor.model.launcher_env import UNKNOWN, Executable, LauncherEnv, Note
from rankdoctor.shell.interpret.results import SEARCH_PATHS, Environment, Line, Reading
from rankdoctor.text.source import Span
from rankdoctor.text.traced import extent
from rankdoctor.text.words import Argv


class Surroundings(Protocol):
    """What lies outside the job file."""

    def contents(self, reference: str | None) -> Contents: ...

    def describe(self, modelled_env: ModelledEnv, word: str) -> Executable | None:
        """None where there is no image to look in."""

    def home(self) -> Contents | None:
        """The image that a script runs in as a whole."""


class FileJob(Job):
    """The launches of a job file. It has no command to correct, so a change to it is only a set of edits."""

    def prefixed(self, prefix: Argv) -> Revision:
        return Revision(())

    def amended(self, changes: Mapping[Launcher | Program, Argv | Revision]) -> Revision:
        node, new = next(iter(changes.items()))
        words = list(new.command) if isinstance(new, Revision) else new
        if isinstance(node, ShellTextLauncher):
            # The words are one of its launch lines: the one with which they share the most.
            node = max(node.children, key=lambda child: len({*map(id, child.words)} & {*map(id, words)}))
        return Revision((), respelt(node.words, words))


class Model:
    """It is the EnvResolver with which the launch lines are read, and answers from the files alone."""

    submit = False

    def __init__(self, workload: Workload, around: Surroundings) -> None:
        self.workload, self._around = workload, around
        self.grants: dict[Launcher, Grant] = {}
        self.readings: list[Reading] = []
        """Of all the shell text in it: the script, and what is given to `bash -c`."""
        self.pods: list[ModelledEnv] = []
        """What each role's container starts with, whether or not it launches anything."""
        self.misread: list[tuple[Argv, str]] = []
        """The lines that their launcher would turn down, each with the reason."""
        self._modelled_envs: dict[Path, ModelledEnv] = {}
        self._executables: dict[tuple[Path, str], Executable] = {}
        jobs: list[Job] = []
        if isinstance(workload, Script):
            whole = partial(WholeScript, script=workload, interpreter=self._interpret)
            jobs.append(self._read(self._outside(workload), [workload.source.path], whole))
        elif isinstance(workload, Manifest):
            self.pods = [pods.started(role, around.contents(role.image)) for role in workload.roles]
            for pod, role in zip(self.pods, workload.roles, strict=True):
                # Such a worker only waits for its ranks, and that it can do so only its image shows.
                if role.waits and not pod.image and any(any(g.each(MpiLauncher)) for job in jobs for g in job.groups):
                    continue
                if words := pods.command_of(role, around.contents(role.image)):
                    jobs.append(self._read(pod, words, partial(Pod, manifest=workload, role=role)))
        self.job = _together(jobs, LaunchPoint(self))

    def modelled_env(self, path: Path) -> ModelledEnv:
        """What a program at the end of these launchers gets."""
        if path not in self._modelled_envs:
            self._modelled_envs[path] = self._behind(*path[-1], self.modelled_env(path[:-1]))
        return self._modelled_envs[path]

    def modelled_envs(self) -> Iterable[ModelledEnv]:
        """Every place in it."""
        paths = (group.path[:end] for group in self.job.groups for end in range(1, len(group.path) + 1))
        return [*self.pods, *map(self.modelled_env, dict.fromkeys(paths))]

    def span_of(self, group: Group) -> Span:
        """Where its innermost launch line is written."""
        lines = [launcher.lines[branch].span for launcher, branch in group.each(ShellTextLauncher)]
        pod = [extent(launcher.words[0]) or launcher.role.span for launcher, _ in group.each(Pod)]
        return next(filter(None, [*reversed(lines), *pod]), self.workload.span)

    def line_of(self, group: Group) -> int:
        """Return the line on which the group's outermost launch starts."""
        spans = (launcher.lines[branch].span for launcher, branch in group.each(ShellTextLauncher))
        return next(filter(None, spans), self.workload.span).location.line

    def describe(self, modelled_env: ModelledEnv, word: str) -> Executable | None:
        """What a command word names in a place's image, if that is at hand."""
        return self._around.describe(modelled_env, word)

    def _interpret(self, launcher: Launcher, text: str, path: Path, arguments: Argv | None) -> list[Line]:
        from rankdoctor.launch.shell.lines import is_launch
        from rankdoctor.shell.interpret.run import interpret

        modelled_env = self.modelled_env(path)
        if launcher.is_remote or any(word in ("-l", "-lc", "--login", "-i", "-ic") for word in launcher.words[1:3]):
            # A login's start-up files are not at hand.
            kept = {} if launcher.is_remote else {**modelled_env.env.values, **dict.fromkeys(SEARCH_PATHS, UNKNOWN)}
            modelled_env = modelled_env._replace(
                env=Environment(kept), cwd=UNKNOWN if launcher.is_remote else modelled_env.cwd
            )
        self.readings.append(reading := interpret(text, modelled_env.env, modelled_env.cwd, arguments, is_launch))
        return reading.lines

    def launcher_env(self, path: Path, word: str, files: Sequence[str], queries: Sequence[Argv]) -> LauncherEnv:
        modelled_env = self.modelled_env(path)
        if (path, word) not in self._executables:
            self._executables[path, word] = self._executable(path, word)
        texts = {name: text for mount in modelled_env.mounts for name, text in mount.texts.items() if name in files}
        return LauncherEnv(
            "localhost", modelled_env.cwd, dict(modelled_env.env.values), self._executables[path, word], texts=texts
        )

    def expand(self, path: Path, words: Argv) -> None:
        """Shell text is interpreted, so nothing asks."""

    def notes(self, path: Path) -> list[Note]:
        return []

    def _executable(self, path: Path, word: str) -> Executable:
        modelled_env, launcher = self.modelled_env(path), None
        if is_mpi_launcher(word):
            if (seen := self._around.describe(modelled_env, word)) and seen.mpi_launcher:
                return seen
            launcher = likeliest(_words_at(path), modelled_env.env.values)[0]
        return Executable(word, word if "/" in word else f"/usr/bin/{word}", "native", mpi_launcher=launcher)

    def _read(self, start: ModelledEnv, words: Argv, outermost: Callable[[Argv, LaunchPoint], Launcher]) -> Job:
        self._modelled_envs[()] = start
        return read_job(words, self, outermost, self._build)

    def _build(self, kind: type[Launcher], words: Argv, point: LaunchPoint) -> Launcher:
        is_guessed = issubclass(kind, MpiLauncher) and not self._is_shown(words, self.modelled_env(point.path))
        try:
            return kind(words, replace(point, interpreter=self._interpret, is_guessed=is_guessed))
        except UsageError as error:
            self.misread.append((words, str(error)))
            return Launcher(words, point)

    def _is_shown(self, words: Argv, modelled_env: ModelledEnv) -> bool:
        seen = self._around.describe(modelled_env, words[0])
        return bool(seen and seen.mpi_launcher) or likeliest(words, modelled_env.env.values)[1]

    def _outside(self, script: Script) -> ModelledEnv:
        contents = self._around.home()
        request = script.directives.request if isinstance(script, Batch) else None
        values = {
            **(contents.env.values if contents else {}),
            **script.invocation.env,
            **(predicted_variables(request) if request else {}),
        }
        return ModelledEnv(Environment(values), UNKNOWN, contents, request=request)

    def _behind(self, launcher: Launcher, branch: int, outer: ModelledEnv) -> ModelledEnv:
        if isinstance(launcher, ShellTextLauncher):
            return outer._replace(env=launcher.lines[branch].env, cwd=launcher.lines[branch].cwd)
        if isinstance(launcher, Pod):
            return next(each for each in self.pods if each.role is launcher.role)
        manifest = self.workload
        if (
            isinstance(launcher, MpiLauncher)
            and isinstance(manifest, Manifest)
            and manifest.workers not in (None, outer.role)
        ):
            worker = next(each for each in self.pods if each.role is manifest.workers)
            session = pods.logged_in(worker) if manifest.reached_by == "sshd" else worker
            return inheritance.as_rank(launcher, branch, outer, session)
        return inheritance.through(launcher, branch, outer, self._around.contents)


def _words_at(path: Path) -> Argv:
    inner = path[-1].launcher.inner[path[-1].branch]
    return inner if isinstance(inner, list) else inner.words


def _together(jobs: list[Job], point: LaunchPoint) -> FileJob:
    root, groups = Forest([], point), list[Group]()
    for job in jobs:
        root.children.append(job.root)
        first = max((group.launch + 1 for group in groups), default=0)
        groups += [replace(group, launch=first + group.launch) for group in job.groups]
    return FileJob(root, tuple(groups))
