"""`env`, which sets and unsets variables for a command."""

from itertools import takewhile

from rankdoctor.launch.grammar import grammar
from rankdoctor.launch.launcher import Launcher, LaunchPoint
from rankdoctor.text.words import Argv


class Env(Launcher):
    names = ("env",)

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self._options = grammar("env").read(words[1:])
        rest = self._options.rest
        self._clears = self._options.has("--ignore-environment") or rest[:1] == ["-"]
        self._settings = list(takewhile(lambda word: "=" in word or word == "-", rest))
        removed = [each.values[0] for each in self._options.all("--unset")]
        self.sets = [word.partition("=")[0] for word in self._settings] + removed
        self.note_unknown_options(self._options.unknown)
        if command := rest[len(self._settings) :]:
            self.inner = [command]

    def probe(self, branch: int, inner: Argv) -> Argv:
        return ["/usr/bin/env", *self._options.kept(), *self._settings, *inner]

    def drop_reason(self, name: str) -> str | None:
        return "is told to start with an empty environment" if self._clears else None

    def with_variable(self, name: str, value: str | None) -> Argv | None:
        if value is None:
            return None
        others = [word for word in self._settings if word.partition("=")[0] != name]
        return [self.words[0], *self._options.own, *others, f"{name}={value}", *self.children[0].words]
