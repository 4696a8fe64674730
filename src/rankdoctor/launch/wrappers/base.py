"""The base class of launchers that start a single process: in an environment, on some CPUs, or in a container."""

from collections.abc import Sequence
from typing import ClassVar

from rankdoctor.launch.grammar import Given, Grammar, grammar
from rankdoctor.launch.launcher import Launcher, LaunchPoint
from rankdoctor.model.launcher_env import Executable
from rankdoctor.text.words import Argv, name_of


class Wrapper(Launcher):
    """A subclass calls `read` first in its constructor."""

    needs_file = True
    global_options: ClassVar[str | None] = None
    """The name of the table of options that may come before the subcommand."""

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        return super().claims(words, executable) and cls.find_head(words) is not None

    @classmethod
    def find_head(cls, words: Argv) -> Argv | None:
        """Return the words up to and including the subcommand, or None if that subcommand launches nothing."""
        if not cls.verbs:
            return words[:1]
        rest = grammar(cls.global_options).read(words[1:]).rest if cls.global_options else words[1:]
        return words[: len(words) - len(rest) + 1] if {*rest[:1]} & {*cls.verbs} else None

    def read(self, table: str | Grammar, point: LaunchPoint) -> None:
        """Parse the options after the subcommand, and inspect the wrapper's environment."""
        self.head = self.find_head(self.words) or []
        self.table = grammar(table)
        self.options = self.table.read(self.words[len(self.head) :])
        self.launcher_env = point.inspect(self.words[0])
        self.env = self.launcher_env.env if self.launcher_env else {}
        self.note_unknown([*self.options.unknown, *self.table.refused_twins(self.env)])

    def note_unknown(self, unknown: Sequence[str]) -> None:
        """Record unknown options. With any of them, nothing is launched through this wrapper."""
        if unknown:
            self.note_unknown_options(unknown)
            self.unprobeable_reason = self.modelled = self.unprobeable_reason or self.modelled

    def mark_unprobeable(self, why: str) -> None:
        """Record why nothing is launched through this wrapper. The first reason is kept."""
        self.unprobeable_reason = self.modelled = self.unprobeable_reason or why

    def values(self, name: str) -> Argv:
        return self.table.values(self.options, self.env, name)

    def value(self, name: str) -> str | None:
        return next(reversed(self.values(name)), None)

    def kept(self) -> Argv:
        """Return the options that the probe's launch keeps. A variable in one is still expanded on each rank."""
        return [word for each in self.options.given if each.option.probe == "keep" for word in each.words]

    def own_words(self, add: Sequence[str] = (), remove: Sequence[Given] = ()) -> Argv:
        """Return the user's words up to the end of the options, with some options added and some removed."""
        options = self.options.own
        if remove:
            options = [word for each in self.options.given if each not in remove for word in each.words]
        if options[-1:] == ["--"]:
            return [*self.head, *options[:-1], *add, "--"]
        return [*self.head, *options, *add]

    @property
    def label(self) -> str:
        return f"`{' '.join([name_of(self.words[0]), *self.head[1:][-1:]])}`"
