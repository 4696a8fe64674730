"""Nsight Systems' `nsys profile` and `nsys launch`. A check never runs them, so it writes no profile."""

import re
from collections.abc import Sequence

from rankdoctor.launch.launcher import LaunchPoint
from rankdoctor.launch.wrappers.base import Wrapper
from rankdoctor.text.words import Argv


class Nsys(Wrapper):
    names = ("nsys",)
    verbs = ("profile", "launch")

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read("nsys", point)
        self._settings = [each for value in self.values("--env-var") for each in re.split(r",(?=\w+=)", value)]
        self._settings = [each for each in self._settings if re.match(r"\w+=", each)]
        self._clears = self.value("--inherit-environment") == "false"
        self.sets = [each.partition("=")[0] for each in self._settings]
        if self.options.rest:
            self.inner = [self.options.rest]

    def note_unknown(self, unknown: Sequence[str]) -> None:
        """Tolerate a new option of the form `--name=value`, which cannot hide where the program starts."""
        listed = {name for each in self.table.options for name in each.names.split()}
        super().note_unknown([name for name in unknown if name in listed or name in self.options.own])

    def probe(self, branch: int, inner: Argv) -> Argv:
        changes = ["-i", *self._settings] if self._clears else self._settings
        return ["/usr/bin/env", *changes, *inner] if changes else inner

    def drop_reason(self, name: str) -> str | None:
        return "is given `--inherit-environment false`" if self._clears else None
