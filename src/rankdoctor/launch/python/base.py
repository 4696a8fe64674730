"""The base class of the Python launchers, which parses and rebuilds `LAUNCHER [options] SCRIPT ARGS`."""

import re
import shlex
from collections.abc import Mapping, Sequence

from rankdoctor.launch.grammar import Grammar, Options, UsageError, grammar
from rankdoctor.launch.launcher import Launcher, LaunchPoint, Program
from rankdoctor.launch.python.elastic_config import ElasticConfig
from rankdoctor.model.launcher_env import LauncherEnv
from rankdoctor.text.words import Argv, frozen, is_python, name_of

_PYTHON_OPTIONS = re.compile(r"-[bBdEiIOPqRsStuUvx3]*(?:([mWXQ])(.*))?", re.S)
_LAST_EXEC = 'exec "$@"'


def module_run(words: Argv) -> tuple[str, int]:
    """Return the module of `python [options] -m MODULE` and the number of words up to it, or ("", 0)."""
    at = 1
    while is_python(words[0]) and at < len(words):
        match = _PYTHON_OPTIONS.fullmatch(words[at])
        if match is None or words[at] == "-":
            break
        letter, value = match.groups()
        at += 1
        if letter and not value and at < len(words):
            value, at = words[at], at + 1
        if letter == "m":
            return str(value), at
    return "", 0


def split(text: str | None) -> Argv:
    """Split the value of an option that holds another program's arguments."""
    try:
        return shlex.split(text or "")
    except ValueError as error:
        raise UsageError(f"`{text}` cannot be split into words: {error}") from None


class PythonLauncher(Launcher):
    """A subclass calls `read`, and then `run_script` if the launcher runs the script with Python."""

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.module, self._module_end = module_run(words)

    def read(self, table: str | Grammar, point: LaunchPoint, subcommands: int = 0) -> None:
        """Parse the command with this option table, and inspect the environment in which it starts."""
        start = (self._module_end or 1) + subcommands
        self.head = self.words[:start]
        self.grammar = grammar(table)
        self.options: Options = self.grammar.read(self.words[start:])
        if not self.options.rest:
            raise UsageError(f"{self.label} is given no program to run")
        self.unknown = self.options.unknown
        self.modelled = "it has an option that cannot be modelled" if self.unknown else point.unallocated
        self.launcher_env = point.inspect(self.words[0])
        self.env = self.launcher_env.env if self.launcher_env else {}
        self.python = str(self.words[0]) if self.module else _interpreter(self.launcher_env)
        """The interpreter that runs the launcher, and by default its ranks."""
        self._runs_module = False

    def elastic_config(self, env: Mapping[str, str] | None = None) -> ElasticConfig:
        """Return the settings of the launcher's elastic agent, on a node with the variables `env` if they are given.

        Only torchrun reads `PET_` variables. Other launchers configure their agent from their own options.
        """
        return ElasticConfig(self.options, {})

    def run_script(self, runner: str, *, module: bool, no_python: bool) -> None:
        """Record the script as the ranks' program. `runner` is the word that decides which Python runs it."""
        if module and no_python:
            self.refuse("it is told both to run a module and not to use Python")
        self._runs_module = module and not no_python
        words = ["-m", *self.options.rest] if self._runs_module else [*self.options.rest]
        self.inner = [words if no_python else Program(words, runner=str(runner), imports=("torch",))]

    def refuse(self, why: str) -> None:
        """Record why the real launcher would refuse to start. The first reason is kept."""
        self.refusal = self.refusal or why
        self.modelled = f"it would refuse to start, since {self.refusal}"

    @property
    def label(self) -> str:
        return f"`{self.module or name_of(self.words[0])}`"

    def rebuild(self, inner: list[Argv]) -> Argv:
        program = inner[0][1:] if self._runs_module else inner[0]
        return [*self.head, *self.options.own, *program]

    def with_options(self, add: Sequence[str], remove: Sequence[str] = (), command: Argv | None = None) -> Argv:
        """Return the user's command with options added and removed, and with `command` as its program if given."""
        own = self.options.own
        if self.options.has(*remove):
            own = self.options.without(*remove)
        own = own[:-1] if own[-1:] == ["--"] else own
        return [*self.head, *own, *add, *(self.options.rest if command is None else command)]

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | None:
        return self.with_explicit_command(prefix, next(iter(self.appended_options), None))

    def with_rank_option(self, option: str) -> Argv | None:
        return self.with_explicit_command([], option)

    def with_explicit_command(self, prefix: Argv, option: str | None) -> Argv | None:
        """Return the command whose ranks run `explicit_command`, or None if the launcher cannot run that unchanged."""
        return None

    def explicit_command(self, prefix: Argv, python: Argv, option: str | None = None) -> Argv:
        """Build the full command that each rank runs, behind `prefix`.

        `option` is what the launcher would have put before the script's arguments. It keeps that position, since a
        script may pass everything after its first positional argument to another program.
        """
        script, *arguments = self.options.rest
        start = [script]
        if isinstance(self.inner[0], Program):
            start = [*python, "-m", script] if self._runs_module else [*python, script]
        if option is None:
            return [*prefix, *start, *arguments]
        setup = ""
        if prefix[:2] == ["sh", "-c"] and len(prefix) == 4 and prefix[2].endswith(_LAST_EXEC):
            before = prefix[2].removesuffix(_LAST_EXEC)
            if not re.search(r"\$\{?[@*#0-9]|\b(set|shift|for)\b", before):
                setup, prefix = before, []
        text = f'{setup}exec {shlex.join(frozen([*prefix, *start]))} {option}=$LOCAL_RANK "$@"'
        return ["sh", "-c", text, "sh", *arguments]

    def short_python(self, python: str) -> str:
        """Return the interpreter's bare name if that is sure to find the same file, or else its path."""
        directory, _, name = python.rpartition("/")
        return name if directory and self.env.get("PATH", "").split(":")[0] == directory else python


def _interpreter(launcher_env: LauncherEnv | None) -> str:
    script = launcher_env.executable if launcher_env else None
    if script and script.interpreter and script.interpreter.kind == "python" and script.interpreter.path:
        return script.interpreter.path
    # A pyenv shim, or the shell preamble that pip writes for a long path: both are in their Python's directory.
    return f"{script.path.rpartition('/')[0]}/python3" if script and script.path else "python3"
