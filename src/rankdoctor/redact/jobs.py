"""Gathers what must be kept private from a job that a check has read."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

from rankdoctor.data.variables import is_compared
from rankdoctor.launch.job import Job, nodes_of, starts_ranks
from rankdoctor.launch.launcher import Program
from rankdoctor.launch.shell.script import ShellLauncher
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.report import Private
from rankdoctor.model.views import ProbeResult
from rankdoctor.redact import private
from rankdoctor.redact.detect.arguments import first_own_argument, unusual_strings

if TYPE_CHECKING:
    from rankdoctor.redact.scripts import Reducer


class JobContents:
    """The arguments and shell texts of a job. `probe_results` are what its ranks saw."""

    def __init__(self, job: Job, probe_results: Iterable[ProbeResult]) -> None:
        self.job = job
        self._views = [view for probe_result in probe_results for view in probe_result.views]
        self.launchers = [node for _, node in nodes_of(job) if isinstance(node, ShellTextLauncher)]

    @cached_property
    def reducer(self) -> "Reducer":
        # The parser takes longer to import than most checks take to run, and most have no shell text.
        from rankdoctor.redact.scripts import Reducer
        from rankdoctor.shell.replay.harmless import is_activation

        notes = (note for launcher in self.launchers for note in launcher.sourced.values())
        sourced = [note.text for note in notes if not is_activation(note.subject, note.activates)]
        reducer = Reducer({launcher.text for launcher in self.launchers if not launcher.path}, sourced)
        for text in sourced:
            reducer.text(text)
        for launcher in self.launchers:
            reducer.text(launcher.text, is_file=bool(launcher.path))
        return reducer

    def values(self) -> list[Private]:
        """List the job's private values, except any that end up in a library's setting, such as a GPU's id."""
        values = [*of_job(self.job), *(self.reducer.private if self.launchers else ())]
        if not values:
            return []
        settings = {value for view in self._views for name, value in view.env.items() if is_compared(name)}
        entries = {entry for value in settings for entry in (value, *re.split("[,:]", value))}
        return [each for each in values if each.value not in entries]

    def for_report(self) -> tuple[Private, ...]:
        """List the private values, and the arguments of skipped lines in shell text from the command line."""
        return (*self.values(), *(self.reducer.dropped if self.launchers else ()))


def of_job(job: Job) -> Iterator[Private]:
    """Find the values in the arguments of a job's programs and scripts, and in the variables that its launchers set."""
    found: list[Private] = []
    needed: set[str] = set()
    for _, node in nodes_of(job):
        if isinstance(node, Program) and node.opaque:
            # Its words may belong to a launcher or a shell, so only what looks like a password is private.
            found += [*private.of_quoted_commands(" ".join(node.words)), *private.unusual(" ".join(node.words))]
        elif isinstance(node, Program):
            found += of_program(node.words)
            needed.update(node.words[: first_own_argument(node.words)])
        elif isinstance(node, ShellLauncher):
            found += _of_arguments(node.words, len(node.words) - len(node.arguments))
        elif not isinstance(node, ShellTextLauncher):
            own = Counter(node.words) - Counter(word for child in node.children for word in child.words)
            yield from private.of_settings(own)
            needed.update(own)
    # A value that is also a launcher's word or a program's name is needed to read the launch.
    yield from (each for each in found if needed.isdisjoint((each.value, each.after + each.value)))


def of_program(words: Sequence[str]) -> Iterator[Private]:
    """Find the values in a program's own arguments, and in the code after `python -c`."""
    if words and " " in words[0]:  # A manifest's command that was not split into words.
        words = [*words[0].split(), *words[1:]]
    first = first_own_argument(words)
    if 2 <= first <= len(words) and words[first - 2] == "-c":
        code = words[first - 1]
        yield from (Private(code[start:end]) for start, end in unusual_strings(code))
    yield from _of_arguments(words, first)


def _of_arguments(words: Sequence[str], first: int) -> Iterator[Private]:
    for before, word in pairwise(words[first - 1 :]):
        if not starts_ranks(word):
            yield from private.of_argument(before, word)
