"""The parts of a launch line: launchers that start something else, and the program at the end."""

import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Protocol

from rankdoctor.launch.container import Container
from rankdoctor.launch.revision import Revision
from rankdoctor.model.launcher_env import Executable, LauncherEnv, Note
from rankdoctor.model.report import Edit
from rankdoctor.model.skipped import Thing
from rankdoctor.text.words import Argv, less_credentials, name_of

if TYPE_CHECKING:
    from rankdoctor.shell.interpret.results import Line

# ssh takes the first value that it meets for a setting, so these beat the user's flags and files.
_SSH_SETTINGS = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ControlMaster=no",
    "PermitLocalCommand=no",
    "UpdateHostKeys=no",
)
QUIET_SSH = [word for setting in _SSH_SETTINGS for word in ("-o", setting)]
"""The options with which a check's ssh asks nothing and leaves nothing behind."""


@dataclass(eq=False)
class Program:
    """What the ranks run."""

    words: Argv
    runner: str | None = None
    """A Python launcher or interpreter whose own Python runs `words`, which are then that Python's arguments."""
    imports: tuple[str, ...] = ()
    """What its launcher imports first."""
    opaque: str | None = None
    """Why the words cannot be examined any further."""


class Login(NamedTuple):
    """A host that a launcher logs in to."""

    host: str
    ssh: tuple[str, ...]
    """The ssh command, up to and including the destination."""


class Allocation(NamedTuple):
    """How to hold nodes for the length of a check."""

    hold: Argv
    """Waits for the nodes, and keeps them until its standard input ends."""
    queued: str
    granted: str
    """Patterns for its output; the group of each is the job's id."""
    cancel: Argv
    """Takes the job's id."""
    waiting: str = "(?!)"
    """A pattern for its output, whose group says why the job has not started."""


class Grant(NamedTuple):
    """The job that was obtained for a launcher's `allocation`."""

    job: str
    details: str = ""
    """What else the job's holder reported: a note of the kind `granted`, or else the pattern's second group."""


class Declined(Exception):
    """From a launcher's constructor: on a closer look, the command is a plain program."""


class Omission(NamedTuple):
    """Something that the real launch does on its way to the program, and the probe's launch does not."""

    what: str
    makes: tuple[Thing, ...]


ANYTHING: tuple[Thing, ...] = ("directory", "file", "software", "variable")


class Launcher:
    """One launcher in a command. Each is a subclass in a module of `launchers`, found by discovery.

    The constructor reads `words`, the whole command from the launcher's name on, and sets `inner`. It does no
    I/O, and asks `site` for what it must know. It raises UsageError for a command that is no launch.
    """

    names: ClassVar[tuple[str, ...]] = ()
    verbs: ClassVar[tuple[str, ...]] = ()
    """For a program with many uses: the words, such as `run`, without one of which it launches nothing."""
    chooses_hosts: ClassVar[bool] = False
    """It can start its program on other hosts."""
    needs_file: ClassVar[bool] = False
    """Where it is not installed, it is left to be reported as a missing program."""

    convention: str | None = None
    """The entry in `conventions.toml` by which it numbers the ranks that it starts; None if it starts one."""
    is_remote: bool = False
    """The probe's launch reaches another host or user through it."""
    modelled: str | None = None
    """Why the launcher, which ought to run for real, does not: `probe` then starts stand-ins on this host."""
    refusal: str | None = None
    """Why the real launcher would stop before it starts a rank, where the probe's launch cannot show that."""
    unknown: Sequence[str] = ()
    """Its options that the table lacks or refuses. With any, it must be `modelled`."""
    launcher_env: LauncherEnv | None = None
    workdir: str | None = None
    """The directory in which it means its ranks to start, where it carries one to other hosts."""
    appended_options: Sequence[str] = ()
    """The options that it adds to the script's arguments, such as `--local-rank`."""
    sets: Sequence[str] = ()
    """The variables that its options set or remove by name."""
    finds_in_cwd: bool = False
    """It also looks for a bare program name in the working directory."""
    copies_files: bool = False
    """It is told to copy the program or files to the hosts, which the probe's launch does not do."""
    hang_pattern: str | None = None
    """A pattern for output after which it neither goes on nor ends."""
    container: Container | None = None
    """The container that it starts or enters."""
    outside: Collection[str] = ()
    """Of the paths that the command names: those that exist outside its `container`, made absolute."""
    unprobeable_reason: str | None = None
    """Why nothing is launched through it, where this host cannot stand in for what lies behind. It is `modelled`."""
    omissions: Sequence[Omission] = ()
    error_pattern: str | None = None
    """A pattern for the lines in which it says that it has failed."""
    probe_only_errors: Sequence[tuple[str, str]] = ()
    """Patterns for failures that only the probe's launch may meet, each with the reason."""
    queues: bool = False
    """What it starts runs in a job of its own, which the scheduler must grant first."""

    def __init__(self, words: Argv, point: "LaunchPoint") -> None:
        self.words = words
        self.is_guessed = point.is_guessed
        self._resolver = point.resolver
        self.inner: list[Argv | Program] = []
        """What it starts, one for each branch (MPMD has several). Words are read on as a command."""
        self.children: list[Launcher | Program] = []

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        """Whether the command is this launcher's. It is asked without the file first, then with it."""
        is_installed = executable is not None and executable.path is not None
        return name_of(words[0]) in cls.names and (is_installed or not cls.needs_file)

    def note_unknown_options(self, options: Sequence[str]) -> None:
        """Note options that its table lacks or refuses."""
        if options:
            self.unknown = [*self.unknown, *options]
            self.modelled = "it has an option that is not known"

    @property
    def grant(self) -> Grant | None:
        """Return the job that the session has obtained for this launcher's `allocation`, if any."""
        return self._resolver.grants.get(self)

    @property
    def granted(self) -> str | None:
        """Return the id of that job."""
        return self.grant.job if self.grant else None

    @property
    def label(self) -> str:
        """Its name in a sentence."""
        return f"`{name_of(self.words[0])}`"

    def rebuild(self, inner: list[Argv]) -> Argv | Revision:
        """The user's command, with these words for each branch."""
        return [*self.words[: len(self.words) - len(self.children[0].words)], *inner[0]]

    def probe(self, branch: int, inner: Argv) -> Argv:
        """A harmless command that runs `inner` wherever the branch would run, as it would run."""
        raise NotImplementedError

    def allocation(self, minutes: int) -> Allocation | None:
        """What the probe's launch must be given first."""
        return None

    def count(self, branch: int) -> int | None:
        """How many copies of `inner` the probe's launch starts, if that is known beforehand."""
        return None if self.convention else 1

    def directory(self, branch: int) -> str | None:
        """The directory in which the branch is meant to start, if this launcher carries one."""
        return self.workdir

    def needs_directory(self, branch: int) -> bool:
        """Whether the launch fails on a host that lacks that directory."""
        return False

    def program_directories(self, branch: int) -> list[str]:
        """Where an option has it look for a bare program name, besides PATH."""
        return []

    def counts_gpus(self) -> bool:
        """Whether it starts one rank for each GPU that it finds. A stand-in can only estimate their number."""
        return False

    def logins(self) -> list[Login]:
        """The hosts that it reaches over ssh."""
        return []

    def over_ssh(self, branch: int, inner: Argv) -> list[tuple[str, Argv]]:
        """For when the launcher is broken: for each host, a command that does without it.

        Each starts where the launcher would, and runs `inner` with what the launcher would give its ranks.
        """
        return []

    def drop_reason(self, name: str) -> str | None:
        """If it may keep this variable from a rank: the reason, to follow its label in a sentence."""
        return None

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        """The command with its own flag that gives ranks the variable; None for `value` hands on its own."""
        return None

    def with_forwarded(self, names: Sequence[str]) -> Argv | None:
        """The command with its own flags that hand all of these variables on."""
        return self.with_variable(names[0], None) if len(names) == 1 else None

    def with_mount(self, directory: str | None, start: str | None) -> Argv | None:
        """The command whose container has the host's `directory` at the same path, and starts in `start`."""
        return None

    def with_resource(self, what: Literal["gpus", "shared memory"]) -> Argv | None:
        """The command whose container gets this, if a flag is lacking for that."""
        return None

    def with_rank_variables(self, names: set[str]) -> list[Argv]:
        """Commands with a flag that may make it set these rank variables, or stop adding these options."""
        return []

    def with_rank_option(self, option: str) -> Argv | None:
        """The command that gives the script its local rank in this option, and in no other."""
        return None

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | Revision | None:
        """The command with `prefix` in front of what each rank of these branches runs."""
        return self.rebuild([[*prefix * (at in branches), *each.words] for at, each in enumerate(self.children)])


class Step(NamedTuple):
    launcher: Launcher
    branch: int


Path = tuple[Step, ...]
"""The launchers that lead to a place in a command, outermost first."""


class EnvResolver(Protocol):
    """Answers for places in a command. None means that the place could not be reached."""

    submit: bool
    """The user allows a new allocation."""
    grants: dict[Launcher, Grant]
    """The job that was obtained for each launcher that needs an allocation."""

    def launcher_env(
        self, path: Path, word: str, files: Sequence[str], queries: Sequence[Argv]
    ) -> LauncherEnv | None: ...

    def expand(self, path: Path, words: Argv) -> list[Argv] | None:
        """The fields that the shell at the end of `path` makes of each word."""

    def notes(self, path: Path) -> list[Note]:
        """What the replayed shell text at the end of `path` reports on its way to the launch."""


@dataclass
class LaunchPoint:
    """The place in the command at which a launcher is being read."""

    resolver: EnvResolver
    path: Path = ()
    found: LauncherEnv | None = field(default=None, repr=False)
    build: "Build | None" = None
    edits: tuple[Edit, ...] = ()
    """Scripts are read as if these had been made."""
    interpreter: "Interpreter | None" = None
    """Reads the shell text of a job file, where nothing may be run. Without one, a real shell replays the text."""
    is_guessed: bool = False
    """Nothing shows which MPI the launcher here belongs to, so it is read as the likeliest one."""

    @property
    def unallocated(self) -> str | None:
        """Why no host may be reached from here: the job that this place is in is only a model."""
        outer = next((launcher for launcher, _ in self.path if launcher.queues and launcher.modelled), None)
        return f"the job of {outer.label} was not queued" if outer else None

    @property
    def in_modelled_step(self) -> str | None:
        """Why no Slurm step may be started from here: the job's id is only that of a model."""
        outer = next(
            (launcher for launcher, _ in self.path if launcher.convention == "slurm" and launcher.modelled), None
        )
        return f"{outer.label} in front of it was not run" if outer else None

    def inspect(self, word: str, files: Sequence[str] = (), queries: Sequence[Argv] = ()) -> LauncherEnv | None:
        """See the environment here, what `word` names, these files (`~` works), and read-only queries' output.

        Behind a launcher that crosses, each call costs a launch.
        """
        if files or queries or self.found is None or self.found.executable.word != word:
            self.found = self.resolver.launcher_env(self.path, word, files, queries)
        return self.found


Build = Callable[[type[Launcher], Argv, LaunchPoint], Launcher]
Interpreter = Callable[[Launcher, str, Path, Argv | None], list["Line"]]
"""Takes a shell launcher, its text, its path and its positional parameters, and returns the text's launch lines."""


def probe_launch(path: Path, inner: Argv) -> Argv:
    """The command that runs `inner` at the end of `path`."""
    for launcher, branch in reversed(path):
        inner = less_credentials(launcher.probe(branch, inner), inner, launcher is path[-1].launcher)
    return inner


def without(names: Sequence[str], words: Argv, **settings: str) -> Argv:
    """`words`, run without these variables and with those settings."""
    changes = [word for name in names for word in ("-u", name)] + [f"{k}={v}" for k, v in settings.items()]
    return ["/usr/bin/env", *changes, *words] if changes else words


def entering(directory: str | None, words: Argv) -> Argv:
    """`words`, run in this directory if it is there."""
    return ["/bin/sh", "-c", 'cd "$0" 2>/dev/null; exec "$@"', str(directory), *words] if directory else words


def stand_ins(ranks: Sequence[dict[str, str]], inner: Argv) -> Argv:
    """A command that starts `inner` on this host once for each set of variables."""
    starts = (" ".join(f"{name}={shlex.quote(value)}" for name, value in each.items()) for each in ranks)
    return ["/bin/sh", "-c", "".join(f'{start} "$@" & ' for start in starts) + "wait", "sh", *inner]
