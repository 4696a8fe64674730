"""Whether the job failed. An error that progress, a restart or a success followed does not show that it did."""

import re
from collections.abc import Iterable

from rankdoctor.logs.ledger import Event, Ledger, Note, Place
from rankdoctor.logs.speakers import NOBODY

_AT_ONCE = 1500
"""Bytes. A script prints its last words whatever became of the program before them."""
_STREAM_ENDING = re.compile(r"(?:std)?(?:out|err)(?:\.log|\.txt)?(?:\.gz|\.zst)?$")


class Outcome:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._restarts = {note.place.stream: note.place.offset for note in ledger.of("death") if self._retried(note)}
        self._launchers_lines = {note.place[:2] for note in ledger.of("stop") + ledger.of("death")}
        self._finished = {self._job_of(stream) for stream in ledger.last_success}

    def survived(self, event: Event) -> bool:
        """Whether the program went on after each time. What the kernel or a launcher says always stands."""
        kernels = event.signature is not None and event.signature.category == "hardware" and not event.raised
        if kernels or event.place[:2] in self._launchers_lines:
            return False
        return event.survived or all(
            self._ledger.progress.get((stream, tag), -1) > offset for stream, (offset, tag) in event.last.items()
        )

    def signs_of_failure(self, events: Iterable[Event], marks: bool) -> list[Place]:
        """Of these events, and with `marks` of the lines that only say how a process ended."""
        ledger = self._ledger
        places = [each.place for each in events if not (self.survived(each) or self._made_good(each))]
        if marks:
            accounted = any(each.raised for each in ledger.events.values())
            notes = ledger.of("failure") + ledger.of("traceback") * (not accounted) + ledger.of("wait")
            places += [note.place for note in notes if not self._passed(note)]
        return places + [note.place for note in ledger.of("death") if (marks or places) and not self._retried(note)]

    def _made_good(self, event: Event) -> bool:
        """Whether a success or a restart came after it."""
        cause = event.signature is None or event.signature.role == "cause"
        return all(
            offset <= self._restarts.get(stream, -1)
            or offset + _AT_ONCE * event.trace.uncaught < self._ledger.last_success.get(stream, -1)
            or offset + _AT_ONCE * cause < self._ledger.last_farewell.get(stream, -1)
            or (
                stream not in self._ledger.last_success
                and event.trace.caught
                and self._job_of(stream) in self._finished
            )
            for stream, (offset, _) in event.last.items()
        )

    def _passed(self, note: Note) -> bool:
        stream, ledger = note.place.stream, self._ledger
        later = [ends.get(stream, -1) for ends in (self._restarts, ledger.last_success)]
        later += [ledger.last_farewell.get(stream, -1) - _AT_ONCE]
        later += [ledger.progress.get((stream, ""), -1)] * (note.speaker == NOBODY)
        return note.place.offset <= max(later)

    def _retried(self, death: Note) -> bool:
        """torchrun gives a worker's local rank each time one fails, and its rank only when it gives up."""
        worker = "local" in death.fields and "rank" not in death.fields
        return worker and self._ledger.progress.get((death.place.stream, ""), -1) > death.place.offset

    def _job_of(self, stream: int) -> str:
        """What a job's output and error files have in common."""
        return _STREAM_ENDING.sub("", self._ledger.paths[stream])
