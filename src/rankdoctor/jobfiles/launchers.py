"""The launchers that only a job file has: the file itself, a pod, and shell text that is interpreted and not
replayed."""

from typing import Protocol, cast

from rankdoctor.jobfiles.workload import Manifest, Role
from rankdoctor.launch.launcher import Declined, Launcher, LaunchPoint, Path, Program
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.shell.interpret.results import Line
from rankdoctor.text.words import Argv, name_of

BY_MODEL = "nothing in a job file is run"


class Interpreter(Protocol):
    """What the EnvResolver of a job file can do besides."""

    def interpret(self, launcher: Launcher, text: str, path: Path, arguments: Argv | None) -> list[Line]: ...


class Forest(Launcher):
    """The root of a Job whose launches start apart, as the pods of a manifest do."""


class Pod(Launcher):
    modelled = BY_MODEL

    def __init__(self, words: Argv, point: LaunchPoint, manifest: Manifest, role: Role) -> None:
        super().__init__(words, point)
        self.inner, self.role, self.convention, self._kind = [words], role, role.convention, manifest.kind

    @property
    def label(self) -> str:
        return f"the {self._kind}"


class Interpreted(ShellTextLauncher):
    """Takes the place of `TextHop.read`. Each launch line of the text is a branch, as there."""

    lines: list[Line]

    def read(self, text: str, point: LaunchPoint, arguments: Argv | None = None, *_: object, **__: object) -> None:
        self.lines = cast(Interpreter, point.resolver).interpret(self, text, point.path, arguments)
        self.inner = [line.words for line in self.lines]
        self.skipped = [list(line.before) for line in self.lines]
        self.optional = {branch for branch, line in enumerate(self.lines) if line.optional}

    def give_up(self, why: str) -> None:
        """A script whose text is not at hand is a program like any other."""
        raise Declined

    def rebuild(self, inner: list[Argv]) -> Argv:
        """Of the lines, only the one that has changed. `FileJob` finds it again among the others."""
        return next((new for new, old in zip(inner, self.children, strict=True) if new != old.words), self.words)


class WholeScript(Interpreted):
    modelled = BY_MODEL

    def __init__(self, words: Argv, point: LaunchPoint, text: str) -> None:
        super().__init__(words, point)
        self.read(text, point)

    @property
    def label(self) -> str:
        return "the script"


class Guessed(Launcher):
    """An MPI launcher whose kind nothing shows."""

    @property
    def label(self) -> str:
        return f"`{name_of(self.words[0])}`"


_MIXED: dict[tuple[type[Launcher], type[Launcher]], type[Launcher]] = {}


def mixed(first: type[Launcher], kind: type[Launcher], words: Argv, point: LaunchPoint) -> Launcher:
    """A launcher of `kind`, in which the methods of `first` take the place of its own."""
    if (first, kind) not in _MIXED:
        _MIXED[first, kind] = type(kind.__name__, (first, kind), {})
    return _MIXED[first, kind](words, point)


def nodes(root: Launcher | Program) -> list[Launcher | Program]:
    return [root, *(node for child in (root.children if isinstance(root, Launcher) else ()) for node in nodes(child))]
