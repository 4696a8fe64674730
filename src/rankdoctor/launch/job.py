"""Parses a command into a Job: a tree of launchers, whose leaves are the programs that groups of ranks run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from rankdoctor.launch.discovery import find_launcher, starts_ranks
from rankdoctor.launch.grammar import UsageError
from rankdoctor.launch.launcher import Build, Declined, EnvResolver, Launcher, LaunchPoint, Path, Program, Step
from rankdoctor.launch.revision import Edits, Revision, superseded
from rankdoctor.launch.schedulers.submit import as_batch_job
from rankdoctor.launch.shell.script import find_program
from rankdoctor.launch.shell.shells import ShellScript
from rankdoctor.launch.shell.staged import StagedProgram
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.shell.written import may_be_written, written_text
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.skipped import Skipped
from rankdoctor.text.words import Argv, frozen, is_python, name_of

__all__ = ["Group", "Job", "read_job", "starts_ranks"]

L = TypeVar("L", bound=Launcher)

MAX_DEPTH = 16


@dataclass(frozen=True, eq=False)
class Group:
    """The ranks that run one program through one chain of launchers."""

    launch: int
    """The index of the launch that the group belongs to. The groups of an MPMD command share one launch."""
    path: Path
    program: Program

    @cached_property
    def launchers(self) -> list[Launcher]:
        return [step.launcher for step in self.path]

    @cached_property
    def numbering(self) -> Launcher | None:
        """Return the innermost launcher that numbers ranks."""
        return next((launcher for launcher in reversed(self.launchers) if launcher.convention), None)

    @cached_property
    def modelled(self) -> Launcher | None:
        """Return the outermost launcher that is modelled instead of run."""
        return next((launcher for launcher in self.launchers if launcher.modelled), None)

    @property
    def directory(self) -> tuple[Launcher, str] | None:
        """Return the innermost launcher that sets the ranks' working directory, and that directory."""
        inside = max((at for at, launcher in enumerate(self.launchers) if launcher.container), default=0)
        directories = (
            (launcher, launcher.directory(branch))
            for launcher, branch in reversed(self.path[inside:])
            if not launcher.modelled
        )
        return next(((launcher, directory) for launcher, directory in directories if directory), None)

    def each(self, kind: type[L]) -> Iterator[tuple[L, int]]:
        """Iterate over the group's launchers of this class, each with the branch that the group takes."""
        return ((launcher, branch) for launcher, branch in self.path if isinstance(launcher, kind))


@dataclass(frozen=True)
class Job:
    root: Launcher | Program
    groups: tuple[Group, ...]
    edits: Edits = ()
    """The edits that were applied to the job's scripts in memory, in order to try a fix."""

    def prefixed(self, prefix: Argv) -> Revision:
        """Return the whole command with `prefix` in front of it."""
        return Revision((*prefix, *self.root.words), self.edits)

    def amended(self, changes: Mapping[Launcher | Program, Argv | Revision]) -> Revision:
        """Return the whole command with some of its parts replaced, and the edits to scripts that this takes."""
        edits: Edits | None = self.edits

        def rebuild(node: Launcher | Program) -> Argv:
            nonlocal edits
            new = changes.get(node, node.words)
            if node not in changes and isinstance(node, Launcher):
                inner = [rebuild(child) for child in node.children]
                if any(words != child.words for words, child in zip(inner, node.children, strict=True)):
                    new = node.rebuild(inner)
            if not isinstance(new, Revision):
                return list(new)
            edits = superseded(edits, new.edits)
            return list(new.command)

        command = tuple(frozen(rebuild(self.root)))
        return Revision(command, edits)


def read_job(
    command: Argv,
    resolver: EnvResolver,
    outermost: Callable[[Argv, LaunchPoint], Launcher] | None = None,
    build: Build | None = None,
    edits: Edits = (),
) -> Job:
    """Parse a command, asking `resolver` what its launchers would see. Raise UsageError if it is not a valid launch.

    `outermost` constructs a launcher that is not part of the command's own words, as for `--hosts`. `build` is called
    instead of every other launcher's constructor. Scripts are read as if `edits` had been made.
    """
    point = LaunchPoint(resolver, build=build, edits=edits, written_text=written_text)
    root = _descend(outermost(command, point), point) if outermost else _read(command, point)
    groups: list[Group] = []
    launches: dict[Path, int] = {}
    for path, program in _leaves(root, ()):
        # The branches of a launcher that numbers ranks are one launch; any other branch is a separate launch.
        forks = tuple(step for step in path if len(step.launcher.children) > 1 and not step.launcher.convention)
        groups.append(Group(launches.setdefault(forks, len(launches)), path, program))
    # A script's settings are meant for its work, and would be misjudged against its utility commands.
    work = [group for group in groups if not _is_utility_command(group)]
    for group in (each for each in groups if work and each not in work):
        launcher, branch = next(
            (launcher, branch) for launcher, branch in group.each(ShellTextLauncher) if launcher.path
        )
        launcher.others += [Skipped(line.program, line.path, line.line) for line in launcher.launches[branch:][:1]]
    return Job(root, tuple(work or groups), point.edits)


def _is_utility_command(group: Group) -> bool:
    """Tell whether the group comes from a script, and runs only an everyday command such as `hostname`."""
    shells = [launcher for launcher, _ in group.each(ShellTextLauncher)]
    return any(launcher.path for launcher in shells) and (
        shells[-1].idle or any(launcher.is_chore(group.program) for launcher in shells)
    )


def _leaves(node: Launcher | Program, path: Path) -> Iterator[tuple[Path, Program]]:
    """Yield each program under `node` with the path that leads to it."""
    if isinstance(node, Program):
        yield path, node
        return
    for branch, child in enumerate(node.children):
        yield from _leaves(child, (*path, Step(node, branch)))


def _read(words: Argv, point: LaunchPoint) -> Launcher | Program:
    if not words:
        return Program(words)
    if len(point.path) >= MAX_DEPTH:
        return Program(words, opaque=f"launchers are nested more than {MAX_DEPTH} deep")
    if UNKNOWN in words[0]:
        return Program(words, opaque="its name comes from a substitution that was not run")
    kind = find_launcher(words, None)
    if kind is None and not point.interpreter and may_be_written(point.path, words[0]):
        with suppress(Declined):
            return _descend(StagedProgram(words, point), point)
    if kind is None and _may_be_launcher(words, point) and (launcher_env := find_program(words[0], point)):
        kind = find_launcher(words, launcher_env.executable)
    if kind is None:
        return Program(words)
    try:
        launcher = point.build(kind, words, point) if point.build else kind(words, point)
    except Declined:
        return Program(words)
    except UsageError as error:
        if not any(isinstance(launcher, ShellTextLauncher) and launcher.path for launcher, _ in point.path):
            raise
        return Program(words, opaque=str(error))  # The script is at fault, not rankdoctor's own command line.
    if isinstance(launcher, ShellScript) and not point.path:
        launcher = as_batch_job(launcher, point) or launcher
    if not launcher.inner:
        return Program(words, opaque=f"{launcher.label} is given no program that can be examined")
    return _descend(launcher, point)


def _descend(launcher: Launcher, point: LaunchPoint) -> Launcher:
    """Parse what the launcher starts into its `children`."""
    for branch, inner in enumerate(launcher.inner):
        deeper = replace(point, path=(*point.path, Step(launcher, branch)), found=None)
        launcher.children.append(inner if isinstance(inner, Program) else _read(inner, deeper))
    return launcher


def _may_be_launcher(words: Argv, point: LaunchPoint) -> bool:
    """Tell whether it is worth inspecting the executable, since an MPI launcher or a script can have any name.

    Behind a launcher that starts ranks, inspecting costs a launch. So in that case the file is first looked up in front
    of that launcher.
    """
    name = name_of(words[0])
    if is_python(name) or name.endswith(".py"):
        return False
    fan_outs = [
        at for at, (launcher, branch) in enumerate(point.path) if launcher.count(branch) != 1 or launcher.convention
    ]
    if not fan_outs or name.endswith(".sh") or any(starts_ranks(word) for word in words):
        return True
    word = f"./{name}" if "/" not in words[0] and point.path[-1].launcher.finds_in_cwd else words[0]
    launcher_env = point.resolver.launcher_env(point.path[: fan_outs[0]], word, (), ())
    return launcher_env is not None and launcher_env.executable.kind == "script"


def nodes_of(job: Job) -> list[tuple[Path, Launcher | Program]]:
    """List every launcher and program of a job with its path, including those that belong to no group of ranks."""
    nodes: list[tuple[Path, Launcher | Program]] = [((), job.root)]
    for path, node in nodes:
        if isinstance(node, Launcher):
            nodes += [((*path, Step(node, branch)), child) for branch, child in enumerate(node.children)]
    return nodes
