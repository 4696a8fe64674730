"""Nsight Systems' `nsys profile` and `nsys launch`. It is never run, and so writes no profile."""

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
        self.inner = [self.options.rest] * bool(self.options.rest)

    def refuse(self, unknown: Sequence[str]) -> None:
        """Each release brings new options. One that is joined to its value does not hide where the program starts."""
        listed = {name for each in self.table.options for name in each.names.split()}
        super().refuse([name for name in unknown if name in listed or name in self.options.own])

    def probe(self, branch: int, inner: Argv) -> Argv:
        changes = [*["-i"] * self._clears, *self._settings]
        return ["/usr/bin/env", *changes, *inner] if changes else inner

    def drop_reason(self, name: str) -> str | None:
        return "is given `--inherit-environment false`" if self._clears else None
