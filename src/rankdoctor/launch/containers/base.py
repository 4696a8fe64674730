"""The base class of launchers that start a program in a container."""

import re
from collections.abc import Mapping, Sequence

from rankdoctor.launch.container import path_tests, paths_found
from rankdoctor.launch.grammar import Given, Grammar
from rankdoctor.launch.launcher import LaunchPoint, Omission, Step
from rankdoctor.launch.revision import Revision
from rankdoctor.launch.wrappers.base import Wrapper
from rankdoctor.model.launcher_env import UNKNOWN, LauncherEnv
from rankdoctor.probe.secrets import MASK
from rankdoctor.text.words import Argv, name_of

# Entrypoints that only reap children or print a banner, and then start their arguments.
_TRANSPARENT = ("tini", "tini-static", "dumb-init", "docker-init", "catatonit", "nvidia_entrypoint.sh")
_ENV_NAME = re.compile(r"(?:^|,)(\w+)(?:=|$)")


class ContainerLauncher(Wrapper):
    """A command of the form `ENGINE SUBCOMMAND [options] TARGET [arguments]`.

    A subclass's constructor sets `container`, and calls `set_command` last.
    """

    is_remote = True
    forwards_by_name = True
    """True if `--env NAME` without a value forwards the host's variable."""

    def read(self, table: str | Grammar, point: LaunchPoint) -> None:
        super().read(table, point)
        self.target, self.arguments = self.options.rest[:1], self.options.rest[1:]
        self.entrypoint: Argv = []
        decisive = (each.words for each in self.options.given if each.option.probe != "drop")
        settings = {word for each in self.options.all("--env", "--name") for word in each.words}
        if any(UNKNOWN in word and word not in settings for words in (self.target, *decisive) for word in words):
            self.mark_unprobeable("one of its options comes from a substitution that was not run")

    def inspect_host(
        self, point: LaunchPoint, queries: Sequence[Argv] = (), files: Sequence[str] = ()
    ) -> LauncherEnv | None:
        """Inspect the environment outside the container, and find out which of the command's paths exist there."""
        self.launcher_env = point.inspect(self.words[0], files, [*queries, *path_tests(self.arguments)])
        self.outside = paths_found(self.launcher_env)
        return self.launcher_env

    def read_inside(self, point: LaunchPoint, *files: str) -> dict[str, str]:
        """Return the text of each of these files that exists in the container."""
        launcher_env = (
            point.resolver.launcher_env((*point.path, Step(self, 0)), "sh", files, []) if self.target else None
        )
        return launcher_env.texts if launcher_env else {}

    def env_options(self) -> tuple[dict[str, str], tuple[str, ...]]:
        """Return the variables that `--env` sets, and the names of those that it forwards."""
        entries = self.values("--env")
        return dict(each.split("=", 1) for each in entries if "=" in each), tuple(e for e in entries if "=" not in e)

    def set_command(self, entrypoint: Sequence[str] = (), default: Sequence[str] = ()) -> None:
        """Set `inner` to the entrypoint followed by the arguments, or by `default` if there are none.

        The entrypoint is parsed like any other command. It is never run.
        """
        assert self.container is not None
        self.sets = list(self.container.settings)
        self.workdir = self.container.workdir
        self.entrypoint = list(entrypoint)
        while self.entrypoint and name_of(self.entrypoint[0]) in _TRANSPARENT:
            self.omissions = [*self.omissions, Omission(f"the entrypoint `{self.entrypoint.pop(0)}`", ())]
            while self.entrypoint and self.entrypoint[0].startswith("-"):
                self.entrypoint.pop(0)
        if self.target and (command := [*self.entrypoint, *(self.arguments or default)]):
            self.inner = [command]

    def with_options(self, add: Sequence[str] = (), remove: Sequence[Given] = ()) -> Argv:
        return [*self.own_words(add, remove), *self.options.rest]

    def rebuild(self, inner: list[Argv]) -> Argv:
        if inner[0][: len(self.entrypoint)] != self.entrypoint:
            return self.without_entrypoint(inner[0])
        return [*self.words[: len(self.words) - len(self.arguments)], *inner[0][len(self.entrypoint) :]]

    def without_entrypoint(self, command: Argv) -> Argv:
        """Return the command that starts `command` instead of the image's entrypoint."""
        return [*self.own_words(), *self.target, *command]

    def drop_reason(self, name: str) -> str | None:
        assert self.container is not None
        if name in self.container.passes or name in self.container.settings:
            return None
        return "forwards only the variables that `--env` names" if self.container.inherits == "none" else None

    def env_flag(self, name: str, value: str) -> Argv | None:
        """Return the option that sets a variable, or None if the engine cannot take this value."""
        return ["--env", f"{name}={value}"]

    def with_variables(self, variables: Mapping[str, str | None]) -> Argv | None:
        """Return the command with options that set these variables. A value of None forwards the host's value."""
        flags: Argv = []
        for name, value in variables.items():
            if value is None and self.forwards_by_name:
                flags += ["--env", name]
                continue
            known = self.env.get(name, UNKNOWN) if value is None else value
            flag = None if UNKNOWN in known or MASK in known else self.env_flag(name, known)
            if flag is None:
                return None
            flags += flag
        old = [each for each in self.options.all("--env") if {*_ENV_NAME.findall(each.value)} <= {*variables}]
        return self.with_options(flags, old)

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        return self.with_variables({name: value})

    def with_forwarded(self, names: Sequence[str]) -> Argv | None:
        return self.with_variables(dict.fromkeys(names))

    def with_rank_variables(self, names: set[str]) -> list[Argv]:
        words = self.with_forwarded(sorted(names)) if self.forwards_by_name else None
        return [words] if words else []

    def with_amd_devices(self) -> Argv | None:
        """Return the command with the options that give the container AMD's GPUs, if any of them is missing."""
        return None

    def prefix_as_flags(self, prefix: Argv) -> Argv | None:
        """Return the command with options that do what the prefix `env NAME=VALUE...` would, if it is such a prefix."""
        only_sets = prefix[0] == "env" and all(re.match(r"\w+=", word) for word in prefix[1:])
        return self.with_variables(dict(word.split("=", 1) for word in prefix[1:])) if only_sets else None

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | Revision | None:
        return self.prefix_as_flags(prefix) or super().with_prefix(prefix, branches)
