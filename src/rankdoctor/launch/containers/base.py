"""The base of the launchers that start a program in a container."""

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


class ContainerLauncher(Wrapper):
    """`ENGINE VERB [options] TARGET [arguments]`. A subclass sets `container`, and calls `start` last."""

    is_remote = True
    by_name = True
    """`--env NAME` hands a variable on."""

    def read(self, table: str | Grammar, point: LaunchPoint) -> None:
        super().read(table, point)
        self.target, self.arguments = self.options.rest[:1], self.options.rest[1:]
        self.entry: Argv = []
        decisive = (each.words for each in self.options.given if each.option.probe != "drop")
        settings = {word for each in self.options.all("--env", "--name") for word in each.words}
        if any(UNKNOWN in word and word not in settings for words in (self.target, *decisive) for word in words):
            self.close("one of its options comes from a substitution that was not run")

    def survey(self, point: LaunchPoint, queries: Sequence[Argv] = (), files: Sequence[str] = ()) -> LauncherEnv | None:
        """Look around outside the container."""
        self.launcher_env = point.inspect(self.words[0], files, [*queries, *path_tests(self.arguments)])
        self.outside = paths_found(self.launcher_env)
        return self.launcher_env

    def inside(self, point: LaunchPoint, *files: str) -> dict[str, str]:
        """Those of these files that the container has."""
        launcher_env = (
            point.resolver.launcher_env((*point.path, Step(self, 0)), "sh", files, []) if self.target else None
        )
        return launcher_env.texts if launcher_env else {}

    def flagged(self) -> tuple[dict[str, str], tuple[str, ...]]:
        """What `--env` sets, and what it hands on."""
        entries = self.values("--env")
        return dict(each.split("=", 1) for each in entries if "=" in each), tuple(e for e in entries if "=" not in e)

    def start(self, entry: Sequence[str] = (), default: Sequence[str] = ()) -> None:
        """The image puts `entry` in front of the arguments, which `default` stands for. It is read, and never run."""
        assert self.container is not None
        self.sets = list(self.container.settings)
        self.workdir = self.container.workdir
        self.entry = list(entry)
        while self.entry and name_of(self.entry[0]) in _TRANSPARENT:
            self.omissions = [*self.omissions, Omission(f"the entrypoint `{self.entry.pop(0)}`", ())]
            while self.entry and self.entry[0].startswith("-"):
                self.entry.pop(0)
        if self.target and (command := [*self.entry, *(self.arguments or default)]):
            self.inner = [command]

    def respelled(self, add: Sequence[str] = (), remove: Sequence[Given] = ()) -> Argv:
        return [*self.own(add, remove), *self.options.rest]

    def rebuild(self, inner: list[Argv]) -> Argv:
        if inner[0][: len(self.entry)] != self.entry:
            return self.without_entry(inner[0])
        return [*self.words[: len(self.words) - len(self.arguments)], *inner[0][len(self.entry) :]]

    def without_entry(self, command: Argv) -> Argv:
        """The command that starts these words in the place of the image's entrypoint."""
        return [*self.own(), *self.target, *command]

    def drop_reason(self, name: str) -> str | None:
        assert self.container is not None
        if name in self.container.passes or name in self.container.settings:
            return None
        return "hands a container only the variables that `--env` names" if self.container.inherits == "none" else None

    def setting(self, name: str, value: str) -> Argv | None:
        """The flag that sets a variable."""
        return ["--env", f"{name}={value}"]

    def giving(self, variables: Mapping[str, str | None]) -> Argv | None:
        """The command with flags for these variables. None for a value hands on the outer one."""
        flags: Argv = []
        for name, value in variables.items():
            known = self.env.get(name, UNKNOWN) if value is None else value
            flag = None if UNKNOWN in known or MASK in known else self.setting(name, known)
            flag = ["--env", name] if value is None and self.by_name else flag
            if flag is None:
                return None
            flags += flag
        old = [g for g in self.options.all("--env") if {*re.findall(r"(?:^|,)(\w+)(?:=|$)", g.value)} <= {*variables}]
        return self.respelled(flags, old)

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        return self.giving({name: value})

    def with_forwarded(self, names: Sequence[str]) -> Argv | None:
        return self.giving(dict.fromkeys(names))

    def with_rank_variables(self, names: set[str]) -> list[Argv]:
        words = self.with_forwarded(sorted(names)) if self.by_name else None
        return [words] if words else []

    def as_flags(self, prefix: Argv) -> Argv | None:
        """The command whose flags do what `env NAME=VALUE...` would."""
        only_sets = prefix[0] == "env" and all(re.match(r"\w+=", word) for word in prefix[1:])
        return self.giving(dict(word.split("=", 1) for word in prefix[1:])) if only_sets else None

    def with_prefix(self, prefix: Argv, branches: set[int]) -> Argv | Revision | None:
        return self.as_flags(prefix) or super().with_prefix(prefix, branches)
