"""The base of the Python launchers: reading `LAUNCHER [options] SCRIPT ARGS`, and spelling it again."""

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
    """For `python [options] -m MODULE`: the module, and how many words that takes. Otherwise ("", 0)."""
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
    """The words of an option that holds another program's arguments."""
    try:
        return shlex.split(text or "")
    except ValueError as error:
        raise UsageError(f"`{text}` cannot be split into words: {error}") from None


class PythonLauncher(Launcher):
    """A subclass calls `read`, and then `run_script` if it gives the script to a Python."""

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.module, self._named = module_run(words)

    def read(self, table: str | Grammar, point: LaunchPoint, subcommands: int = 0) -> None:
        start = (self._named or 1) + subcommands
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
        if module and no_python:
            self.refuse("it is told both to run a module and not to use Python")
        self._runs_module = module and not no_python
        words = [*["-m"] * self._runs_module, *self.options.rest]
        self.inner = [words if no_python else Program(words, runner=str(runner), imports=("torch",))]

    def refuse(self, why: str) -> None:
        self.refusal = self.refusal or why
        self.modelled = f"it would refuse to start, since {self.refusal}"

    @property
    def label(self) -> str:
        return f"`{self.module or name_of(self.words[0])}`"

    def rebuild(self, inner: list[Argv]) -> Argv:
        return [*self.head, *self.options.own, *inner[0][self._runs_module :]]

    def respelled(self, add: Sequence[str], remove: Sequence[str] = (), command: Argv | None = None) -> Argv:
        """The user's command with more options, less some, and perhaps with another program."""
        own = self.options.own
        if self.options.has(*remove):
            own = self.options.without(*remove)
        own = own[:-1] if own[-1:] == ["--"] else own
        return [*self.head, *own, *add, *(self.options.rest if command is None else command)]

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | None:
        return self.explicitly(prefix, next(iter(self.appended_options), None))

    def with_rank_option(self, option: str) -> Argv | None:
        return self.explicitly([], option)

    def explicitly(self, prefix: Argv, option: str | None) -> Argv | None:
        """The command whose ranks run `explicit`, if the launcher can be told to add nothing to that."""
        return None

    def explicit(self, prefix: Argv, python: Argv, option: str | None = None) -> Argv:
        """What each rank runs, as a command of its own behind `prefix`.

        `option` is what the launcher would have put before the script's arguments. It keeps that place, since
        a script may give all that follows its first plain argument to something else.
        """
        script, *arguments = self.options.rest
        start = [script]
        if isinstance(self.inner[0], Program):
            start = [*python, *["-m"] * self._runs_module, script]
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
        """The interpreter by its bare name, if that is sure to find the same one."""
        directory, _, name = python.rpartition("/")
        return name if directory and self.env.get("PATH", "").split(":")[0] == directory else python


def _interpreter(launcher_env: LauncherEnv | None) -> str:
    script = launcher_env.executable if launcher_env else None
    if script and script.interpreter and script.interpreter.kind == "python" and script.interpreter.path:
        return script.interpreter.path
    # A pyenv shim, or the shell preamble that pip writes for a long path: both lie beside their Python.
    return f"{script.path.rpartition('/')[0]}/python3" if script and script.path else "python3"
