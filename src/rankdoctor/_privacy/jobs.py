"""Gathers what must be kept private from a job that a check has read."""

from functools import cached_property
from typing import TYPE_CHECKING

from rankdoctor._launch.job import Job
from rankdoctor._launch.text import TextHop
from rankdoctor._model.report import Private
from rankdoctor._privacy import private

if TYPE_CHECKING:
    from rankdoctor._privacy.scripts import Reducer


class JobTexts:
    """The shell texts of a job: its scripts, the files that they source, and the texts in its commands."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.hops = [node for _, node in private.nodes_of(job) if isinstance(node, TextHop)]

    @cached_property
    def reducer(self) -> "Reducer":
        # The parser takes longer to import than most checks take to run, and most have no shell text.
        from rankdoctor._launch.shell.harmless import is_activation
        from rankdoctor._privacy.scripts import Reducer

        notes = (note for hop in self.hops for note in hop.sourced.values())
        sourced = [note.text for note in notes if not is_activation(note.subject, note.activates)]
        reducer = Reducer({hop.text for hop in self.hops if not hop.path}, sourced)
        for text in sourced:
            reducer.text(text)
        for hop in self.hops:
            reducer.text(hop.text, is_file=bool(hop.path))
        return reducer

    def values(self) -> list[Private]:
        """List the private values in the job's arguments and shell texts."""
        return [*private.of_job(self._job), *(self.reducer.private if self.hops else ())]

    def for_report(self) -> tuple[Private, ...]:
        """List those values, and the arguments of the skipped lines that the command itself spells out."""
        return (*self.values(), *(self.reducer.dropped if self.hops else ()))
