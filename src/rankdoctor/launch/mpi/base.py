"""What all MPI launchers share: launching the probe through them, and reaching the hosts when they fail."""

import posixpath
from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal, NamedTuple

from rankdoctor.launch.grammar import Given, UsageError, grammar, joined
from rankdoctor.launch.launcher import LaunchPoint, Login, run_in_directory, run_with_env, start_stand_ins
from rankdoctor.launch.mpi import direct
from rankdoctor.launch.mpi.command_line import MpiCommandLine
from rankdoctor.launch.mpi.foreign_options import Flag, native_equivalent, with_foreign
from rankdoctor.launch.mpi.hosts import Host, Rank
from rankdoctor.launch.mpi.placement import RankMapper
from rankdoctor.launch.shell.written import find_skipped_writer
from rankdoctor.launch.slurm.steps import Nesting, inspect_nesting
from rankdoctor.model.launcher_env import UNKNOWN, Executable
from rankdoctor.probe.secrets import is_secret
from rankdoctor.text.words import Argv, frozen, name_of

MAX_PER_HOST = 4
# With these srun would start the launcher's daemons in a container, which the Job would not know of.
_CONTAINERS = {"--container-image": "PYXIS_CONTAINER_IMAGE", "--container-name": "PYXIS_CONTAINER_NAME"}
# Open MPI 4 hangs when many ranks end as soon as they have begun.
NO_OP = ("/bin/sleep", "1")
# Puts its `$0` into a file that has no name but the descriptor. A launcher may read its hostfile more than once.
_WITH_FILE = 'f=$(command -p mktemp) && printf %s "$0" >"$f" && exec 9<"$f" && command -p rm "$f" && exec "$@"'

Starter = Literal["ssh", "slurm", "manager", "fork"]


class DaemonStart(NamedTuple):
    """How a launcher starts its daemon on another host."""

    word: str
    in_front: dict[str, str]
    """The directories that it puts ahead of the daemon's search paths."""


class MpiLauncher(RankMapper):
    """An MPI launcher. It is recognized by the contents of its file, never by its name."""

    family: ClassVar[Literal["openmpi", "mpich"]]
    kinds: ClassVar[tuple[str, ...]] = ()

    starter: Starter = "ssh"
    """What starts its daemons on other hosts. `manager` is a resource manager other than Slurm."""
    agent: Sequence[str] = ("ssh",)
    """The command by which it logs in."""
    nesting: Nesting | None = None
    """This is set if it starts its daemons with srun from inside another step."""

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        found = point.inspect(words[0])
        if found is None or found.executable.mpi_launcher is None:
            raise UsageError(f"`{words[0]}` is not an MPI launcher")
        self.launcher_env = found
        self.kind = found.executable.mpi_launcher.kind
        self.grammar = with_foreign(self.kind)
        self.line = MpiCommandLine(self.grammar, words)
        self.segments = self.line.segments
        self.branches = [segment.options for segment in self.segments if segment.program]
        self.inner = [*self.line.programs]
        self.options = joined(segment.options for segment in self.segments)
        """The options of all segments."""
        self.refused = [*self.options.unknown, *self.grammar.refused_twins(found.env)]
        self._unset = self.grammar.harmful_twins(found.env)
        self._overrides: dict[str, str] = {}
        self._requested_files: list[str] = []
        self._overlaps = False
        self._written_hostfile: str | None = None
        """The hostfile that the script would write. The probe's launch is given its text in a temporary file."""
        self._hostfiles_are_written: dict[str, bool] = {}
        """For each hostfile that a skipped line writes, whether its text is known."""
        if self.inner:
            self._configure(point)
            stale_hostfile = self._stale_hostfile(point)
            self.modelled = self.modelled or point.unallocated or stale_hostfile
            if self.starter == "slurm":
                # On a single host Hydra does not call srun, but Open MPI always does.
                self.modelled = self.modelled or (point.in_modelled_step if self.family == "openmpi" else None)
                self.nesting = None if self._overlaps else inspect_nesting(point, words[0], "srun", found.env)
            self._plan_probe()

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        return bool(executable and executable.mpi_launcher and executable.mpi_launcher.kind in cls.kinds)

    def variables(self, branch: int) -> dict[str, str | None]:
        """Return the variables that it is told by name to give the ranks. None means that it forwards its own value."""
        raise NotImplementedError

    def passes(self, branch: int, name: str) -> bool:
        """Return whether one of its variables reaches ranks over ssh without being named."""
        raise NotImplementedError

    def directory_option(self, branch: int) -> str | None:
        """Return the working directory that an option asks for, as written."""
        raise NotImplementedError

    def needs_directory(self, branch: int) -> bool:
        """Return whether a missing working directory fails the job. Otherwise, ranks start in the home directory."""
        raise NotImplementedError

    def daemon_start(self, query_output: str) -> DaemonStart:
        """Return how it starts its daemon on another host, given the output of `prefix_query`."""
        raise NotImplementedError

    def own_program(self) -> str:
        """Return the program that talks to the daemons. The launcher's own file may be only a wrapper for it."""
        raise NotImplementedError

    def prefix_query(self) -> Argv | None:
        """Return a read-only command that shows whether it was built to pass its own prefix to its daemons."""
        return None

    def _configure(self, point: LaunchPoint) -> None:
        """Read its files and settings: the hosts, the starter, and what the probe's launch must not have."""
        raise NotImplementedError

    def _probe_options(self, segment: int) -> Argv:
        """Return the segment's options for the probe's launch."""
        raise NotImplementedError

    def _prepended_paths(self, branch: int, local: bool) -> dict[str, str]:
        """Return the directories that it prepends to the ranks' search paths."""
        return {}

    def directory(self, branch: int) -> str | None:
        return posixpath.normpath(posixpath.join(self.launcher_env.cwd, self.directory_option(branch) or "."))

    def program_directories(self, branch: int) -> list[str]:
        options = self.branches[branch] if self.family == "openmpi" else self.options
        return [directory for directory in (options.value("--path", "-path") or "").split(":") if directory]

    def rebuild(self, inner: list[Argv]) -> Argv:
        return self.line.rebuild([segment.options.own for segment in self.segments], inner)

    def probe(self, branch: int, inner: Argv) -> Argv:
        if self.modelled:
            given = direct.assignable(self._explicit_variables(branch))
            models = [{**given, **self._rank_variables(rank)} for rank in self._stand_in_ranks(branch)]
            return start_stand_ins(models, run_in_directory(self.directory_option(branch), inner))
        return self.probe_all([inner if at == branch else list(NO_OP) for at in range(len(self.branches))])

    def probe_all(self, programs: list[Argv]) -> Argv:
        """Build a harmless command that runs these programs as one job, one in each branch."""
        options = [self._probe_options(at) for at in range(len(self.segments))]
        start: Argv = []
        if name := self._written_hostfile:
            start = ["/bin/sh", "-c", _WITH_FILE, self.launcher_env.texts[name]]
            options = [[_as_open_file(word, name) for word in words] for words in options]
        launcher, *rest = self.line.rebuild(options, programs)
        return self._without_harmful_variables([*start, str(launcher), *rest])

    def count(self, branch: int) -> int | None:
        return len(self._stand_in_ranks(branch)) if self.modelled else self._size(branch)

    def is_hostfile_written(self, path: str) -> bool:
        """Tell whether a skipped line writes this hostfile."""
        return path in self._hostfiles_are_written

    def hostfile_text(self, path: str) -> str | None:
        """Return the text that a hostfile has when the job runs, or None if that is not known."""
        return self.launcher_env.texts.get(path) if self._hostfiles_are_written.get(path, True) else None

    def logins(self) -> list[Login]:
        if self.starter != "ssh" or self.modelled:
            return []
        remote = {host.name: host for host in self._daemon_hosts() if not self.is_local(host.name)}
        return [Login(name, self._ssh(host)) for name, host in remote.items()]

    def over_ssh(self, branch: int, inner: Argv) -> list[tuple[str, Argv]]:
        """Return a command for each host that starts its ranks without the launcher.

        Where Slurm starts the daemons, these commands use srun too, since ssh would give different variables.
        """
        by_host: dict[str, list[Rank]] = {}
        for rank in () if self.modelled else self.ranks[branch]:
            by_host.setdefault(rank.host, []).append(rank)
        logins = dict(self.logins())
        commands: list[tuple[str, Argv]] = []
        for host, ranks in by_host.items():
            local = self.is_local(host) or self.starter == "fork"
            given = self._remote_variables(branch) if host in logins else self._explicit_variables(branch)
            each = [self._rank_variables(rank) for rank in ranks[:MAX_PER_HOST]]
            words = direct.start_ranks(each, inner, self.directory(branch), given, self._prepended_paths(branch, local))
            if local:
                commands.append((host, words))
            elif host in logins:
                commands.append((host, [*logins[host], direct.for_login_shell(words)]))
            elif self.starter == "slurm":
                commands.append((host, self._step(host, words)))
        return commands

    def at_daemons(self, start: DaemonStart, inner: Argv) -> list[tuple[str, Argv]]:
        """Return, for each remote host, a command that runs `inner` in the daemon's environment."""
        words = direct.start_ranks([{}], inner, None, {}, start.in_front)
        if self.starter != "slurm":
            return [(host, [*ssh, direct.for_login_shell(words)]) for host, ssh in self.logins()]
        remote = dict.fromkeys(host.name for host in self._daemon_hosts() if not self.is_local(host.name))
        return [(host, self._step(host, words)) for host in remote]

    @property
    def foreign(self) -> list[Given]:
        """Return the options on its command line that belong to another MPI."""
        return [each for segment in self.segments for each in segment.options.given if isinstance(each.option, Flag)]

    def with_native_options(self) -> Argv | None:
        """Return the command with those options translated, or None if one has no equivalent."""
        if any(native_equivalent(each) is None for each in self.foreign):
            return None
        return self.line.edited(lambda given: native_equivalent(given) or [], lambda _: [])

    def with_options(self, add: Argv, remove: Sequence[str] = (), launcher: str | None = None) -> Argv:
        """Return the command with options added and removed, and under another `launcher` if one is given."""
        words = self.line.edited(
            lambda given: [] if given.option.name in remove else given.words, lambda at: add if at == 0 else []
        )
        return [launcher or words[0], *words[1:]]

    def _step(self, host: str, words: Argv) -> Argv:
        step = ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", f"--nodelist={host}", "--cpu-bind=none"]
        return self._without_harmful_variables(["srun", *step, *words])

    def _fetch(self, point: LaunchPoint, paths: Iterable[str]) -> None:
        """Load these files into `launcher_env.texts`, if they can be read. Each new request may cost a launch."""
        new = [path for path in dict.fromkeys(frozen(paths)) if path not in self._requested_files]
        if not new:
            return
        self._requested_files += new
        if launcher_env := point.inspect(self.words[0], files=self._requested_files):
            self.launcher_env = launcher_env
        else:
            self.modelled = "its configuration files could not be read"

    def _stale_hostfile(self, point: LaunchPoint) -> str | None:
        given = self.options.all("--hostfile", "-hostfile", "-machinefile", "--rankfile")
        names = [each.values[0] for each in given if find_skipped_writer(point.path, each.values[0])]
        self._hostfiles_are_written = {str(name): point.is_written(name) for name in names}
        if len(names) == 1 and point.is_written(names[0]):
            self._written_hostfile = str(names[0])
            return None
        names += filter(point.is_written, self._requested_files)
        return f"`{names[0]}` is written by a line that was not run" if names else None

    def _prefix(self) -> str | None:
        """Return the directory in which this MPI is installed."""
        path = self.launcher_env.executable.real_path or self.launcher_env.executable.path
        return posixpath.dirname(posixpath.dirname(path)) if path else None

    def _srun_arguments(self, text: str) -> str:
        """Return the harmless part of its extra arguments for srun, and record any that cannot be probed."""
        try:
            options = grammar("srun").read(text.split())
        except UsageError:
            self.refused.append(text)
            return text
        self._overlaps |= options.has("--overlap", "--external-launcher")
        containers = [each.option.name for each in options.given if each.option.name in _CONTAINERS]
        self.refused += [*options.unknown, *options.rest[:1], *containers]
        return " ".join(options.kept("--exclusive"))

    def _plan_probe(self) -> None:
        """Decide whether the real launcher can start the probe, or must be modelled."""
        env, srun = self.launcher_env.env, grammar("srun") if self.starter == "slurm" else None
        if srun:
            self.refused += [*srun.refused_twins(env), *filter(env.get, _CONTAINERS.values())]
            self._unset += [*srun.harmful_twins(env), *({"SLURM_EXCLUSIVE"} & env.keys())]
            self._overrides["SLURM_OVERLAP"] = "1"
        self.unknown = list(dict.fromkeys(self.refused))
        branches = range(len(self.branches))
        self.sets = list(dict.fromkeys(name for branch in branches for name in self._explicit_variables(branch)))
        unknowable = (
            each.words[0]
            for each in self.options.given
            if each.option.probe == "keep" and each.option.name not in ("-x", "-genv", "-env")
            if any(UNKNOWN in value for value in each.values)
        )
        if self.unknown:
            self.modelled = f"`{self.unknown[0]}` is not known, or cannot be probed"
        elif option := next(unknowable, None):
            self.modelled = f"the value of `{option}` comes from a substitution that was not run"
        elif srun and not self.in_slurm:
            self.modelled = "it would have srun queue a job"
        if not self.modelled:
            reached = self._daemon_hosts()
            self.is_remote = not reached or not all(self.is_local(host.name) for host in reached)
            directories = {self.directory(branch) for branch in branches}
            self.workdir = directories.pop() if len(directories) == 1 else None

    def _without_harmful_variables(self, words: Argv) -> Argv:
        unset = [name for name in dict.fromkeys(self._unset) if name not in self._overrides]
        return run_with_env(unset, words, **self._overrides)

    def _explicit_variables(self, branch: int) -> dict[str, str]:
        return {name: value for name, value in self.variables(branch).items() if value is not None}

    def _remote_variables(self, branch: int) -> dict[str, str]:
        named = self.variables(branch)
        own = (item for item in self.launcher_env.env.items() if item[0] in named or self.passes(branch, item[0]))
        shown = {name: value for name, value in own if direct.may_show(name)}
        return shown | {name: value for name, value in self._explicit_variables(branch).items() if not is_secret(name)}

    def _ssh(self, host: Host) -> tuple[str, ...]:
        program, *arguments = frozen(self.agent)
        # ssh uses the first value that it is given for a setting.
        batch = ["-o", "BatchMode=yes"] if name_of(program) == "ssh" else []
        port = ["-p", host.port] if host.port else []
        return (program, *batch, *arguments, *port, f"{host.user}@{host.name}" if host.user else host.name)


def _as_open_file(word: str, name: str) -> str:
    """Replace a file's name, as an option's value, with the descriptor that `_WITH_FILE` opens."""
    option, equals, value = word.rpartition("=") if word.startswith("-") else ("", "", word)
    return f"{option}{equals}/dev/fd/9" if value == name else word
