"""Gathers what must be kept private from a job that a check has read."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from rankdoctor.data.variables import is_compared
from rankdoctor.launch.job import Job
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.report import Private
from rankdoctor.model.views import ProbeResult
from rankdoctor.redact import private

if TYPE_CHECKING:
    from rankdoctor.redact.scripts import Reducer


class JobContents:
    """The arguments and shell texts of a job. `probe_results` are what its ranks saw."""

    def __init__(self, job: Job, probe_results: Iterable[ProbeResult]) -> None:
        self.job = job
        self._views = [view for probe_result in probe_results for view in probe_result.views]
        self.launchers = [node for _, node in private.nodes_of(job) if isinstance(node, ShellTextLauncher)]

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
        values = [*private.of_job(self.job), *(self.reducer.private if self.launchers else ())]
        if not values:
            return []
        settings = {value for view in self._views for name, value in view.env.items() if is_compared(name)}
        entries = {entry for value in settings for entry in (value, *re.split("[,:]", value))}
        return [each for each in values if each.value not in entries]

    def for_report(self) -> tuple[Private, ...]:
        """List the private values, and the arguments of skipped lines in shell text from the command line."""
        return (*self.values(), *(self.reducer.dropped if self.launchers else ()))
