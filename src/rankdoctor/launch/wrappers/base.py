"""The base of the launchers that start one program: in an environment, on some CPUs, or in a container."""

from collections.abc import Sequence
from typing import ClassVar

from rankdoctor.launch.grammar import Given, Grammar, grammar
from rankdoctor.launch.launcher import Launcher, LaunchPoint
from rankdoctor.model.launcher_env import Executable
from rankdoctor.text.words import Argv, name_of


class Wrapper(Launcher):
    """A subclass calls `read` first in its constructor."""

    needs_file = True
    common: ClassVar[str | None] = None
    """The table of the options that may stand before its verb."""

    @classmethod
    def claims(cls, words: Argv, executable: Executable | None) -> bool:
        return super().claims(words, executable) and cls.head_of(words) is not None

    @classmethod
    def head_of(cls, words: Argv) -> Argv | None:
        """The words up to and including the verb; None if the program is put to another use."""
        if not cls.verbs:
            return words[:1]
        rest = grammar(cls.common).read(words[1:]).rest if cls.common else words[1:]
        return words[: len(words) - len(rest) + 1] if {*rest[:1]} & {*cls.verbs} else None

    def read(self, table: str | Grammar, point: LaunchPoint) -> None:
        self.head = self.head_of(self.words) or []
        self.table = grammar(table)
        self.options = self.table.read(self.words[len(self.head) :])
        self.launcher_env = point.inspect(self.words[0])
        self.env = self.launcher_env.env if self.launcher_env else {}
        self.refuse([*self.options.unknown, *self.table.refused_twins(self.env)])

    def refuse(self, unknown: Sequence[str]) -> None:
        if unknown:
            self.note_unknown_options(unknown)
            self.unprobeable_reason = self.modelled = self.unprobeable_reason or self.modelled

    def close(self, why: str) -> None:
        self.unprobeable_reason = self.modelled = self.unprobeable_reason or why

    def values(self, name: str) -> Argv:
        return self.table.values(self.options, self.env, name)

    def value(self, name: str) -> str | None:
        return next(reversed(self.values(name)), None)

    def kept(self) -> Argv:
        """The options that the probe's launch keeps. One that holds a variable still gives each rank its own value."""
        return [word for each in self.options.given if each.option.probe == "keep" for word in each.words]

    def own(self, add: Sequence[str] = (), remove: Sequence[Given] = ()) -> Argv:
        """The user's words up to the end of the options, with more of them and less some."""
        own = (
            [w for each in self.options.given if each not in remove for w in each.words] if remove else self.options.own
        )
        ends = own[-1:] == ["--"]
        return [*self.head, *own[: len(own) - ends], *add, *["--"] * ends]

    @property
    def label(self) -> str:
        return f"`{' '.join([name_of(self.words[0]), *self.head[1:][-1:]])}`"
