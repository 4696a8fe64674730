"""A job file's launches as a Job, and what each place in them gets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from rankdoctor.jobfiles import inheritance, pods
from rankdoctor.jobfiles.batch import Batch
from rankdoctor.jobfiles.launchers import Forest, Guessed, Interpreted, Pod, WholeScript, mixed, nodes
from rankdoctor.jobfiles.modelled_env import Contents, Ground
from rankdoctor.jobfiles.mpi_kind import likeliest
from rankdoctor.jobfiles.workload import SEARCH_PATHS, Environment, Line, Manifest, Reading, Script, Workload
from rankdoctor.launch.discovery import is_mpi_launcher
from rankdoctor.launch.grammar import UsageError
from rankdoctor.launch.job import Group, Job, read_job
from rankdoctor.launch.launcher import Hop, Path, Program, Site
from rankdoctor.launch.mpi.base import MpiHop
from rankdoctor.launch.shell.text import TextHop
from rankdoctor.model.launcher_env import UNKNOWN, Executable, Note, Station
from rankdoctor.text.source import Span
from rankdoctor.text.traced import extent
from rankdoctor.text.words import Argv

CHANGED = "\0changed "
"""Starts the command of a fix in a `FileJob`."""


class Surroundings(Protocol):
    """What lies outside the job file."""

    def contents(self, reference: str | None) -> Contents: ...

    def describe(self, ground: Ground, word: str) -> Executable | None:
        """None where there is no image to look in."""

    def home(self) -> Contents | None:
        """The image that a script runs in as a whole."""


class FileJob(Job):
    def amended(self, changes: Mapping[Hop | Program, Argv]) -> Argv:
        """A file has no one command. This is the part that changes, after a word that says which."""
        node, words = next(iter(changes.items()))
        if isinstance(node, Interpreted):
            node = max(node.children, key=lambda child: len({*map(id, child.words)} & {*map(id, words)}))
        return [f"{CHANGED}{nodes(self.root).index(node)}", *words]

    def change(self, command: Sequence[str]) -> tuple[Argv, Argv] | None:
        """For the command of a fix: the words that it changes, and the new ones."""
        if not command[0].startswith(CHANGED):
            return None
        return nodes(self.root)[int(command[0].removeprefix(CHANGED))].words, list(command[1:])


class Model:
    """It is the Surveyor with which the launch lines are read, and answers from the files alone."""

    submit = False

    def __init__(self, workload: Workload, around: Surroundings) -> None:
        self.workload, self._around = workload, around
        self.readings: list[Reading] = []
        """Of all the shell text in it: the script, and what is given to `bash -c`."""
        self.pods: list[Ground] = []
        """What each role's container starts with, whether or not it launches anything."""
        self.misread: list[tuple[Argv, str]] = []
        """The lines that their launcher would turn down, each with the reason."""
        self._grounds: dict[Path, Ground] = {}
        self._executables: dict[tuple[Path, str], Executable] = {}
        jobs: list[Job] = []
        if isinstance(workload, Script):
            whole = partial(WholeScript, text=workload.text)
            jobs.append(self._read(self._outside(workload), [workload.source.path], whole))
        elif isinstance(workload, Manifest):
            self.pods = [pods.started(role, around.contents(role.image)) for role in workload.roles]
            for pod, role in zip(self.pods, workload.roles, strict=True):
                # Such a worker only waits for its ranks, and that it can do so only its image shows.
                if role.waits and not pod.image and any(any(g.each(MpiHop)) for job in jobs for g in job.groups):
                    continue
                if words := pods.command_of(role, around.contents(role.image)):
                    jobs.append(self._read(pod, words, partial(Pod, manifest=workload, role=role)))
        self.job = _together(jobs, Site(self))

    def ground(self, path: Path) -> Ground:
        """What a program at the end of these hops gets."""
        if path not in self._grounds:
            self._grounds[path] = self._behind(*path[-1], self.ground(path[:-1]))
        return self._grounds[path]

    def grounds(self) -> Iterable[Ground]:
        """Every place in it."""
        paths = (group.path[:end] for group in self.job.groups for end in range(1, len(group.path) + 1))
        return [*self.pods, *map(self.ground, dict.fromkeys(paths))]

    def span_of(self, group: Group) -> Span:
        """Where its innermost launch line is written."""
        lines = [hop.lines[branch].span for hop, branch in group.each(Interpreted)]
        pod = [extent(hop.words[0]) or hop.role.span for hop, _ in group.each(Pod)]
        return next(filter(None, [*reversed(lines), *pod]), self.workload.span)

    def describe(self, ground: Ground, word: str) -> Executable | None:
        """What a command word names in a place's image, if that is at hand."""
        return self._around.describe(ground, word)

    def interpret(self, hop: Hop, text: str, path: Path, arguments: Argv | None) -> list[Line]:
        from rankdoctor.shell.interpret import interpret

        ground = self.ground(path)
        if hop.crosses or any(word in ("-l", "-lc", "--login", "-i", "-ic") for word in hop.words[1:3]):
            # A login's start-up files are not at hand.
            kept = {} if hop.crosses else {**ground.env.values, **dict.fromkeys(SEARCH_PATHS, UNKNOWN)}
            ground = ground._replace(env=Environment(kept), cwd=UNKNOWN if hop.crosses else ground.cwd)
        self.readings.append(reading := interpret(text, ground.env, ground.cwd, arguments))
        return reading.lines

    def station(self, path: Path, word: str, files: Sequence[str], queries: Sequence[Argv]) -> Station:
        ground = self.ground(path)
        if (path, word) not in self._executables:
            self._executables[path, word] = self._executable(path, word)
        texts = {name: text for mount in ground.mounts for name, text in mount.texts.items() if name in files}
        return Station("localhost", ground.cwd, dict(ground.env.values), self._executables[path, word], texts=texts)

    def expand(self, path: Path, words: Argv) -> None:
        """Shell text is interpreted, so nothing asks."""

    def notes(self, path: Path) -> list[Note]:
        return []

    def _executable(self, path: Path, word: str) -> Executable:
        ground, launcher = self.ground(path), None
        if is_mpi_launcher(word):
            if (seen := self._around.describe(ground, word)) and seen.mpi_launcher:
                return seen
            launcher = likeliest(_words_at(path), ground.env.values)[0]
        return Executable(word, word if "/" in word else f"/usr/bin/{word}", "native", mpi_launcher=launcher)

    def _read(self, start: Ground, words: Argv, outermost: Callable[[Argv, Site], Hop]) -> Job:
        self._grounds[()] = start
        return read_job(words, self, outermost, self._build)

    def _build(self, kind: type[Hop], words: Argv, site: Site) -> Hop:
        try:
            if issubclass(kind, TextHop):
                return mixed(Interpreted, kind, words, site)
            if issubclass(kind, MpiHop) and not self._is_shown(words, self.ground(site.path)):
                return mixed(Guessed, kind, words, site)
            return kind(words, site)
        except UsageError as error:
            self.misread.append((words, str(error)))
            return Hop(words, site)

    def _is_shown(self, words: Argv, ground: Ground) -> bool:
        seen = self._around.describe(ground, words[0])
        return bool(seen and seen.mpi_launcher) or likeliest(words, ground.env.values)[1]

    def _outside(self, script: Script) -> Ground:
        contents = self._around.home()
        request = script.directives if isinstance(script, Batch) else None
        values = {**(contents.env.values if contents else {}), **(request.variables() if request else {})}
        return Ground(Environment(values), UNKNOWN, contents, request=request)

    def _behind(self, hop: Hop, branch: int, outer: Ground) -> Ground:
        if isinstance(hop, Interpreted):
            return outer._replace(env=hop.lines[branch].env, cwd=hop.lines[branch].cwd)
        if isinstance(hop, Pod):
            return next(each for each in self.pods if each.role is hop.role)
        manifest = self.workload
        if isinstance(hop, MpiHop) and isinstance(manifest, Manifest) and manifest.workers not in (None, outer.role):
            worker = next(each for each in self.pods if each.role is manifest.workers)
            session = pods.logged_in(worker) if manifest.reached_by == "sshd" else worker
            return inheritance.as_rank(hop, branch, outer, session)
        return inheritance.through(hop, branch, outer, self._around.contents)


def _words_at(path: Path) -> Argv:
    inner = path[-1].hop.inner[path[-1].branch]
    return inner if isinstance(inner, list) else inner.words


def _together(jobs: list[Job], site: Site) -> FileJob:
    root, groups = Forest([], site), list[Group]()
    for job in jobs:
        root.children.append(job.root)
        first = max((group.launch + 1 for group in groups), default=0)
        groups += [replace(group, launch=first + group.launch) for group in job.groups]
    return FileJob(root, tuple(groups))
