"""Builds a Job from a job file's launches, and models the environment at each point in them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from rankdoctor.jobfiles import inheritance, pods
from rankdoctor.jobfiles.batch import Batch, OtherBatch
from rankdoctor.jobfiles.edits import word_edits
from rankdoctor.jobfiles.launchers import Forest, Pod, WholeScript
from rankdoctor.jobfiles.modelled_env import Contents, ModelledEnv
from rankdoctor.jobfiles.mpi_kind import likeliest_launcher
from rankdoctor.jobfiles.workload import Manifest, Script, Workload
from rankdoctor.launch.discovery import is_mpi_launcher
from rankdoctor.launch.grammar import UsageError
from rankdoctor.launch.job import Group, Job, read_job
from rankdoctor.launch.launcher import Grant, Launcher, LaunchPoint, Path, Program
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.revision import Revision
from rankdoctor.launch.schedulers.steps import PALS_PATH, has_options_of_pals
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.request import predicted_variables
from rankdoctor.model.launcher_env import UNKNOWN, Executable, LauncherEnv, Note
from rankdoctor.shell.interpret.results import SEARCH_PATHS, Environment, Line, Reading
from rankdoctor.text.source import Span
from rankdoctor.text.traced import extent
from rankdoctor.text.words import Argv


class Surroundings(Protocol):
    """What is known from outside the job file: images and Dockerfiles."""

    def contents(self, reference: str | None) -> Contents: ...

    def describe(self, modelled_env: ModelledEnv, word: str) -> Executable | None:
        """Return what a command word resolves to in the image, or None if there is no image."""

    def home(self) -> Contents | None:
        """Return the image that a whole script runs in, if one was given."""


class FileJob(Job):
    """The launches of a job file. There is no command line to correct, so a revision consists only of edits."""

    def prefixed(self, prefix: Argv) -> Revision:
        return Revision(())

    def amended(self, changes: Mapping[Launcher | Program, Argv | Revision]) -> Revision:
        node, new = next(iter(changes.items()))
        words = list(new.command) if isinstance(new, Revision) else new
        if isinstance(node, ShellTextLauncher):
            # The new words belong to one of its launch lines: the one with which they share the most words.
            node = max(node.children, key=lambda child: len({*map(id, child.words)} & {*map(id, words)}))
        return Revision((), word_edits(node.words, words))


class Model:
    """The model of one workload. It is the EnvResolver for its launch lines, and answers from the files alone."""

    submit = False

    def __init__(self, workload: Workload, surroundings: Surroundings) -> None:
        self.workload, self._surroundings = workload, surroundings
        self.grants: dict[Launcher, Grant] = {}
        self.readings: list[Reading] = []
        """The interpretation of each piece of shell text: the script, and each `bash -c` argument."""
        self.pods: list[ModelledEnv] = []
        """What each role's container starts with, whether or not it launches anything."""
        self.rejected: list[tuple[Argv, str]] = []
        """The launch lines that their launcher would reject, each with the reason."""
        self._modelled_envs: dict[Path, ModelledEnv] = {}
        self._executables: dict[tuple[Path, str], Executable] = {}
        jobs: list[Job] = []
        if isinstance(workload, Script):
            whole = partial(WholeScript, script=workload, interpreter=self._interpret)
            jobs.append(self._read(self._script_env(workload), [workload.source.path], whole))
        elif isinstance(workload, Manifest):
            self.pods = [pods.container_env(role, surroundings.contents(role.image)) for role in workload.roles]
            for pod, role in zip(self.pods, workload.roles, strict=True):
                # Such a worker only waits for its ranks. Only its image can show whether it is able to.
                if role.waits and not pod.image and any(any(g.each(MpiLauncher)) for job in jobs for g in job.groups):
                    continue
                if words := pods.command_of(role, surroundings.contents(role.image)):
                    jobs.append(self._read(pod, words, partial(Pod, manifest=workload, role=role)))
        self.job = _merge_jobs(jobs, LaunchPoint(self))

    def modelled_env(self, path: Path) -> ModelledEnv:
        """Return the environment of a program that is started through this chain of launchers."""
        if path not in self._modelled_envs:
            self._modelled_envs[path] = self._child_env(*path[-1], self.modelled_env(path[:-1]))
        return self._modelled_envs[path]

    def modelled_envs(self) -> Iterable[ModelledEnv]:
        """Return the environment of each pod and of each point in each launch."""
        paths = (group.path[:end] for group in self.job.groups for end in range(1, len(group.path) + 1))
        return [*self.pods, *map(self.modelled_env, dict.fromkeys(paths))]

    def span_of(self, group: Group) -> Span:
        """Return the span of the group's innermost launch line."""
        lines = [launcher.lines[branch].span for launcher, branch in group.each(ShellTextLauncher)]
        pod = [extent(launcher.words[0]) or launcher.role.span for launcher, _ in group.each(Pod)]
        return next(filter(None, [*reversed(lines), *pod]), self.workload.span)

    def line_of(self, group: Group) -> int:
        """Return the line on which the group's outermost launch starts."""
        spans = (launcher.lines[branch].span for launcher, branch in group.each(ShellTextLauncher))
        return next(filter(None, spans), self.workload.span).location.line

    def describe(self, modelled_env: ModelledEnv, word: str) -> Executable | None:
        """Return what a command word resolves to in the environment's image, if the image is available."""
        return self._surroundings.describe(modelled_env, word)

    def _interpret(self, launcher: Launcher, text: str, path: Path, arguments: Argv | None) -> list[Line]:
        from rankdoctor.launch.shell.lines import is_launch
        from rankdoctor.shell.interpret.run import interpret

        modelled_env = self.modelled_env(path)
        if launcher.is_remote or any(word in ("-l", "-lc", "--login", "-i", "-ic") for word in launcher.words[1:3]):
            # The start-up files of a login shell are not available.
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
        """Do nothing: a job file's shell text is interpreted, so its words are already expanded."""

    def notes(self, path: Path) -> list[Note]:
        return []

    def admission(self, path: Path, submission: object) -> None:
        """Do nothing: a job file is judged without a scheduler."""

    def _executable(self, path: Path, word: str) -> Executable:
        modelled_env, launcher = self.modelled_env(path), None
        if is_mpi_launcher(word):
            if (seen := self._surroundings.describe(modelled_env, word)) and seen.mpi_launcher:
                return seen
            if has_options_of_pals(_words_at(path)):
                return Executable(word, PALS_PATH, "native")
            launcher = likeliest_launcher(_words_at(path), modelled_env.env.values)[0]
        return Executable(word, word if "/" in word else f"/usr/bin/{word}", "native", mpi_launcher=launcher)

    def _read(self, start: ModelledEnv, words: Argv, outermost: Callable[[Argv, LaunchPoint], Launcher]) -> Job:
        self._modelled_envs[()] = start
        return read_job(words, self, outermost, self._build)

    def _build(self, kind: type[Launcher], words: Argv, point: LaunchPoint) -> Launcher:
        is_guessed = issubclass(kind, MpiLauncher) and not self._is_family_known(words, self.modelled_env(point.path))
        try:
            return kind(words, replace(point, interpreter=self._interpret, is_guessed=is_guessed))
        except UsageError as error:
            self.rejected.append((words, str(error)))
            return Launcher(words, point)

    def _is_family_known(self, words: Argv, modelled_env: ModelledEnv) -> bool:
        """Return whether the image or the command line shows which MPI family the launcher belongs to."""
        seen = self._surroundings.describe(modelled_env, words[0])
        return bool(seen and seen.mpi_launcher) or likeliest_launcher(words, modelled_env.env.values)[1]

    def _script_env(self, script: Script) -> ModelledEnv:
        """Return the environment that the script starts with."""
        contents = self._surroundings.home()
        request = script.directives.request if isinstance(script, Batch) else None
        of_job = predicted_variables(request) if request else {}
        if isinstance(script, OtherBatch):
            request, of_job = script.request, script.scheduler.variables(script.request, None)
        values = {**(contents.env.values if contents else {}), **script.invocation.env, **of_job}
        return ModelledEnv(Environment(values), UNKNOWN, contents, request=request)

    def _child_env(self, launcher: Launcher, branch: int, outer: ModelledEnv) -> ModelledEnv:
        """Return what the launcher's child gets, when the launcher itself runs in `outer`."""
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
            session = pods.login_env(worker) if manifest.reached_by == "sshd" else worker
            return inheritance.rank_env(launcher, branch, outer, session)
        return inheritance.child_env(launcher, branch, outer, self._surroundings.contents)


def _words_at(path: Path) -> Argv:
    inner = path[-1].launcher.inner[path[-1].branch]
    return inner if isinstance(inner, list) else inner.words


def _merge_jobs(jobs: list[Job], point: LaunchPoint) -> FileJob:
    """Join independent jobs under one root, and number their launches consecutively."""
    root, groups = Forest([], point), list[Group]()
    for job in jobs:
        root.children.append(job.root)
        first = max((group.launch + 1 for group in groups), default=0)
        groups += [replace(group, launch=first + group.launch) for group in job.groups]
    return FileJob(root, tuple(groups))
