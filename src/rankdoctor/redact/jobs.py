"""Gathers what must be kept private from a job that a check has read."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from rankdoctor.data.variables import is_compared
from rankdoctor.launch.job import Job
from rankdoctor.launch.shell.text import TextHop
from rankdoctor.model.report import Private
from rankdoctor.model.views import Sighting
from rankdoctor.redact import private

if TYPE_CHECKING:
    from rankdoctor.redact.scripts import Reducer


class JobContents:
    """The arguments and shell texts of a job. `sightings` are what its ranks saw."""

    def __init__(self, job: Job, sightings: Iterable[Sighting]) -> None:
        self.job = job
        self._views = [view for sighting in sightings for view in sighting.views]
        self.hops = [node for _, node in private.nodes_of(job) if isinstance(node, TextHop)]

    @cached_property
    def reducer(self) -> "Reducer":
        # The parser takes longer to import than most checks take to run, and most have no shell text.
        from rankdoctor.redact.scripts import Reducer
        from rankdoctor.shell.replay.harmless import is_activation

        notes = (note for hop in self.hops for note in hop.sourced.values())
        sourced = [note.text for note in notes if not is_activation(note.subject, note.activates)]
        reducer = Reducer({hop.text for hop in self.hops if not hop.path}, sourced)
        for text in sourced:
            reducer.text(text)
        for hop in self.hops:
            reducer.text(hop.text, is_file=bool(hop.path))
        return reducer

    def values(self) -> list[Private]:
        """List the job's private values. One that ends up in a library's setting, such as a GPU's id, is none."""
        values = [*private.of_job(self.job), *(self.reducer.private if self.hops else ())]
        if not values:
            return []
        settings = {value for view in self._views for name, value in view.env.items() if is_compared(name)}
        entries = {entry for value in settings for entry in (value, *re.split("[,:]", value))}
        return [each for each in values if each.value not in entries]

    def for_report(self) -> tuple[Private, ...]:
        """List those values, and the arguments of the skipped lines that the command itself spells out."""
        return (*self.values(), *(self.reducer.dropped if self.hops else ()))
