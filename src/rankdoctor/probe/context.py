"""The context that every collector receives.

A collector is a function of a Context and a Question's fields. It returns JSON in the shape of the Question's answer. A
launch sends only the modules that its collectors import.
"""

import time
from typing import List, Optional

from . import Env, Json
from .files import HOST, FileSystem


class NoPlan(Exception):
    """A question about a Python job came without the job's plan."""


class Inconclusive(Exception):
    """A trial says nothing about the job. The message says why."""


class Context:
    """A rank's unmodified environment, its working directory, and its program's command line."""

    def __init__(self, request: Json, words: List[str], env: Env, cwd: str, fs: FileSystem = HOST) -> None:
        self.request, self.words, self.env, self.cwd, self.fs = request, words, env, cwd, fs
        #: The result of analysing a Python job, in this launch or an earlier one.
        self.plan: Optional[Json] = None
        self.restart()

    def restart(self) -> None:
        """Start the time limit again."""
        self._deadline = time.monotonic() + self.request["seconds"] * 0.9

    @property
    def seconds(self) -> float:
        """Return the time that is left."""
        return float(self._deadline - time.monotonic())
