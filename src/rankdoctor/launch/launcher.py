"""The parts of a launch command: launchers, each of which starts something else, and the program at the end."""

import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Protocol

from msgspec.structs import replace

from rankdoctor.launch.container import Container
from rankdoctor.launch.revision import Revision
from rankdoctor.model.admission import Admission
from rankdoctor.model.launcher_env import Executable, LauncherEnv, Note
from rankdoctor.model.report import Edit
from rankdoctor.model.skipped import Thing
from rankdoctor.text.words import Argv, mask_credentials, name_of

if TYPE_CHECKING:
    from rankdoctor.launch.slurm.submission import Submission
    from rankdoctor.shell.interpret.results import Line

# ssh takes the first value that it finds for a setting, so these override the user's flags and files.
_SSH_SETTINGS = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ControlMaster=no",
    "PermitLocalCommand=no",
    "UpdateHostKeys=no",
)
QUIET_SSH = [word for setting in _SSH_SETTINGS for word in ("-o", setting)]
"""The options that keep a check's ssh from prompting, and from leaving anything behind."""


@dataclass(eq=False)
class Program:
    """The program that the ranks run."""

    words: Argv
    runner: str | None = None
    """The launcher or interpreter whose own Python runs `words`. The words are then that Python's arguments."""
    imports: tuple[str, ...] = ()
    """The modules that the launcher imports before it runs the program."""
    opaque: str | None = None
    """The reason why the words cannot be examined any further, if there is one."""


class Login(NamedTuple):
    """A host that a launcher logs in to."""

    host: str
    ssh: tuple[str, ...]
    """The ssh command, up to and including the destination."""


class Allocation(NamedTuple):
    """The commands and output patterns with which a check holds nodes while it runs."""

    hold: Argv
    """The command that waits for the nodes, and keeps them until its standard input ends."""
    queued: str
    """The pattern for the line in which `hold` reports a queued job. Its first group is the job id."""
    granted: str
    """The pattern for the line in which `hold` reports that the job has started. Its first group is the job id."""
    cancel: Argv
    """The command that cancels the job, once the job id is appended."""
    waiting: str = "(?!)"
    """The pattern whose first group says why the job has not started. The default never matches."""


class Grant(NamedTuple):
    """The job that was obtained for a launcher's `allocation`."""

    job: str
    details: str = ""
    """What else the job's holder reported: a note of the kind `granted`, or else the pattern's second group."""


class Declined(Exception):
    """A launcher's constructor raises this when the command turns out to be a plain program."""


class Omission(NamedTuple):
    """A step that the real launch takes before the program starts, and that the probe's launch leaves out."""

    what: str
    makes: tuple[Thing, ...]
    """The kinds of thing that the step could create, whose absence therefore proves nothing."""


ANYTHING: tuple[Thing, ...] = ("directory", "file", "software", "variable")


class Launcher:
    """One launcher in a command, such as `srun`, `torchrun` or `env`. Each subclass is listed in `discovery.py`.

    The constructor parses `words`, the whole command from the launcher's name on, and sets `inner`. It does no I/O
    itself: it asks `point` for what it needs to know. It raises UsageError if the command is not a valid launch.

    `probe` builds the harmless launch that a check runs. The `with_...` methods build corrected commands for fixes, and
    return None if the launcher has no option for the purpose.
    """

    names: ClassVar[tuple[str, ...]] = ()
    verbs: ClassVar[tuple[str, ...]] = ()
    """The subcommands that launch something, such as `run`, if the program has other uses too."""
    chooses_hosts: ClassVar[bool] = False
    """True if it can start its program on other hosts."""
    needs_file: ClassVar[bool] = False
    """True if it counts as a launcher only where it is installed. Elsewhere it is reported as a missing program."""

    convention: str | None = None
    """The entry in `conventions.toml` by which it numbers its ranks, or None if it starts a single process."""
    is_remote: bool = False
    """True if the probe's launch goes through it to another host, container or user."""
    modelled: str | None = None
    """The reason why the real launcher is not run, if there is one. `probe` then starts stand-ins on this host."""
    refusal: str | None = None
    """The reason why the real launcher would stop before starting a rank, if the probe's launch cannot show it."""
    unknown: Sequence[str] = ()
    """The given options that its table lacks or refuses. A launcher with any such option must be `modelled`."""
    launcher_env: LauncherEnv | None = None
    """The environment that the launcher itself starts in, if it was inspected."""
    workdir: str | None = None
    """The directory in which its ranks should start, if it passes one to other hosts."""
    appended_options: Sequence[str] = ()
    """The options that it adds to the script's arguments, such as `--local-rank`."""
    sets: Sequence[str] = ()
    """The variables that its options set or remove by name."""
    finds_in_cwd: bool = False
    """True if it also looks for a bare program name in the working directory."""
    copies_files: bool = False
    """True if it is told to copy the program or other files to the hosts. The probe's launch copies nothing."""
    hang_pattern: str | None = None
    """A pattern for output that shows that the launcher has hung."""
    container: Container | None = None
    """The container that it starts or enters."""
    outside: Collection[str] = ()
    """The absolute paths that the command names and that exist on the host, outside its `container`."""
    unprobeable_reason: str | None = None
    """The reason why no probe is launched through it, not even a stand-in. The launcher is then `modelled` too."""
    omissions: Sequence[Omission] = ()
    error_pattern: str | None = None
    """A pattern for the launcher's own error messages."""
    probe_only_errors: Sequence[tuple[str, str]] = ()
    """Patterns for failures that may happen only to the probe's launch, each with an explanation."""
    queues: bool = False
    """True if its program runs in a job of its own, which the scheduler must grant first."""
    is_wanted: bool = False
    """True if the user has allowed its job to be queued, with `--submit`."""
    admission: Admission | None = None
    """What the scheduler says about the job that it would queue, if the scheduler was asked."""
    rejected_options: Sequence[str] = ()
    """The given options of which the installed program has said that it does not have them."""
    site_options: Collection[str] = ()
    """The given options that its table lacks, and that the installed program turned out to have."""

    def __init__(self, words: Argv, point: "LaunchPoint") -> None:
        self.words = words
        self.is_guessed = point.is_guessed
        self._resolver = point.resolver
        self.inner: list[Argv | Program] = []
        """What it starts, with one entry for each branch (MPMD has several). Words are parsed as a further command."""
        self.children: list[Launcher | Program] = []
        """The parsed form of each entry in `inner`."""

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        """Tell whether the command is this launcher. This is asked first without the executable, and then with it."""
        is_installed = executable is not None and executable.path is not None
        return name_of(words[0]) in cls.names and (is_installed or not cls.needs_file)

    def note_unknown_options(self, options: Sequence[str]) -> None:
        """Record options that the launcher's table lacks or refuses."""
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
        """Return the launcher's name as messages give it."""
        return f"`{name_of(self.words[0])}`"

    def rebuild(self, inner: list[Argv]) -> Argv | Revision:
        """Return the user's command with `inner` as the words of each branch."""
        return [*self.words[: len(self.words) - len(self.children[0].words)], *inner[0]]

    def probe(self, branch: int, inner: Argv) -> Argv:
        """Build a harmless command that runs `inner` where the branch would run, and in the same environment."""
        raise NotImplementedError

    def allocation(self, minutes: int) -> Allocation | None:
        """Return the allocation that the probe's launch needs first, if any."""
        return None

    def count(self, branch: int) -> int | None:
        """Return how many copies of `inner` the probe's launch starts, or None if that is not known in advance."""
        return None if self.convention else 1

    def directory(self, branch: int) -> str | None:
        """Return the directory in which the branch should start, if this launcher sets one."""
        return self.workdir

    def needs_directory(self, branch: int) -> bool:
        """Tell whether the launch fails on a host that lacks the branch's directory."""
        return False

    def program_directories(self, branch: int) -> list[str]:
        """Return the directories besides PATH in which an option makes it look for a bare program name."""
        return []

    def counts_gpus(self) -> bool:
        """Tell whether it starts one rank for each GPU that it finds. A stand-in can only estimate that number."""
        return False

    def logins(self) -> list[Login]:
        """Return the hosts that it reaches over ssh."""
        return []

    def over_ssh(self, branch: int, inner: Argv) -> list[tuple[str, Argv]]:
        """Return each host with an ssh command that bypasses the launcher, for use when the launcher is broken.

        Each command starts where the launcher would, and runs `inner` with the environment that its ranks would get.
        """
        return []

    def drop_reason(self, name: str) -> str | None:
        """Return why the ranks may not inherit this variable, as a phrase that follows the label, or None."""
        return None

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        """Return the command with an option that sets the variable for the ranks, or forwards it if `value` is None."""
        return None

    def with_forwarded(self, names: Sequence[str]) -> Argv | None:
        """Return the command with options that forward all of these variables to the ranks."""
        return self.with_variable(names[0], None) if len(names) == 1 else None

    def with_mount(self, directory: str | None, start: str | None) -> Argv | None:
        """Return the command with the host's `directory` mounted at the same path, and `start` as working directory."""
        return None

    def with_resource(self, what: Literal["gpus", "shared memory"]) -> Argv | None:
        """Return the command with the option that gives its container this resource, if that option is missing."""
        return None

    def with_rank_variables(self, names: set[str]) -> list[Argv]:
        """Return commands with an option that may make it set these rank variables, or stop appending these options."""
        return []

    def with_rank_option(self, option: str) -> Argv | None:
        """Return the command that passes the local rank to the script in this option only."""
        return None

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | Revision | None:
        """Return the command with `prefix` in front of the program in each of these branches."""
        inner = [list(child.words) for child in self.children]
        for branch in branches:
            inner[branch] = [*prefix, *inner[branch]]
        return self.rebuild(inner)


class Step(NamedTuple):
    launcher: Launcher
    branch: int


Path = tuple[Step, ...]
"""The launchers that lead to a place in a command, outermost first."""


class EnvResolver(Protocol):
    """Finds out what a launcher would see at a place in a command. None means that the place was not reached."""

    submit: bool
    """True if the user allows a new allocation."""
    grants: dict[Launcher, Grant]
    """The job that was obtained for each launcher that needs an allocation."""

    def launcher_env(
        self, path: Path, word: str, files: Sequence[str], queries: Sequence[Argv]
    ) -> LauncherEnv | None: ...

    def expand(self, path: Path, words: Argv) -> list[Argv] | None:
        """Return the fields into which the shell at the end of `path` expands each word."""

    def notes(self, path: Path) -> list[Note]:
        """Return what the replayed shell text at the end of `path` reports before it reaches the launch."""

    def admission(self, path: Path, submission: "Submission") -> Admission | None:
        """Return what Slurm says about a job that is submitted at the end of `path`."""


@dataclass
class LaunchPoint:
    """The place in the command at which a launcher is being parsed."""

    resolver: EnvResolver
    path: Path = ()
    found: LauncherEnv | None = field(default=None, repr=False)
    """The result of the last call to `inspect`."""
    build: "Build | None" = None
    edits: tuple[Edit, ...] = ()
    """Scripts are read as if these had been made."""
    interpreter: "Interpreter | None" = None
    """The reader for a job file's shell text, of which nothing may be run. Without one, a shell replays the text."""
    is_guessed: bool = False
    """True if nothing shows which MPI the launcher here belongs to, so that it is parsed as the likeliest one."""
    written_text: Callable[[EnvResolver, Path, str, LauncherEnv], str | None] = lambda *_: None
    """Works out what the earlier lines of a script would write to a file."""
    written: dict[tuple[Path, str], str | None] = field(default_factory=dict, repr=False)
    """Its answer for each file that was requested."""

    @property
    def unallocated(self) -> str | None:
        """Return why no other host may be reached from here, if the enclosing job is only modelled."""
        for launcher, _ in self.path:
            if launcher.queues and launcher.modelled:
                return f"the job of {launcher.label} was not queued"
        return None

    @property
    def in_modelled_step(self) -> str | None:
        """Return why no Slurm step may be started from here, if the enclosing `srun` is only modelled."""
        for launcher, _ in self.path:
            if launcher.convention == "slurm" and launcher.modelled:
                return f"{launcher.label} in front of it was not run"
        return None

    def inspect(self, word: str, files: Sequence[str] = (), queries: Sequence[Argv] = ()) -> LauncherEnv | None:
        """Fetch the environment here, the executable that `word` names, `files`, and the output of `queries`.

        A file's name may start with `~`. The queries must be read-only. Behind a remote launcher, each call costs a
        launch.
        """
        if files or queries or self.found is None or self.found.executable.word != word:
            self.found = self.resolver.launcher_env(self.path, word, files, queries)
            if self.found and files and not self.interpreter:
                self.found = self._with_written_files(self.found, files)
        return self.found

    def is_written(self, name: str) -> bool:
        """Tell whether the text that `inspect` gave for a file is what the script would write, and not the disk's."""
        return self.written.get((self.path, name)) is not None

    def _with_written_files(self, found: LauncherEnv, files: Sequence[str]) -> LauncherEnv:
        for name in files:
            if (self.path, name) not in self.written:
                self.written[self.path, name] = self.written_text(self.resolver, self.path, name, found)
        texts = {name: text for name in files if (text := self.written[self.path, name]) is not None}
        return replace(found, texts=found.texts | texts)


Build = Callable[[type[Launcher], Argv, LaunchPoint], Launcher]
Interpreter = Callable[[Launcher, str, Path, Argv | None], list["Line"]]
"""A function from a shell launcher, its text, its path and its positional parameters to the text's launch lines."""


def probe_launch(path: Path, inner: Argv) -> Argv:
    """Build the command that runs `inner` through all the launchers of `path`."""
    for launcher, branch in reversed(path):
        inner = mask_credentials(launcher.probe(branch, inner), inner, launcher is path[-1].launcher)
    return inner


def run_with_env(names: Sequence[str], words: Argv, **settings: str) -> Argv:
    """Build a command that runs `words` with the variables in `names` unset and with `settings` set."""
    changes = [word for name in names for word in ("-u", name)] + [f"{k}={v}" for k, v in settings.items()]
    return ["/usr/bin/env", *changes, *words] if changes else words


def run_in_directory(directory: str | None, words: Argv) -> Argv:
    """Build a command that runs `words` in `directory`, if that directory exists."""
    return ["/bin/sh", "-c", 'cd "$0" 2>/dev/null; exec "$@"', str(directory), *words] if directory else words


def start_stand_ins(ranks: Sequence[dict[str, str]], inner: Argv) -> Argv:
    """Build a command that starts `inner` on this host once for each rank's set of variables."""
    starts = (" ".join(f"{name}={shlex.quote(value)}" for name, value in each.items()) for each in ranks)
    return ["/bin/sh", "-c", "".join(f'{start} "$@" & ' for start in starts) + "wait", "sh", *inner]
