"""Decides whether the job failed. An error is no proof of that if progress, a restart or a success follows it."""

import re
from collections.abc import Iterable

from rankdoctor.logs.ledger import Event, Ledger, Note, Place
from rankdoctor.logs.speakers import NOBODY

_EPILOGUE_BYTES = 1500
"""A script prints its closing message even if the program failed, so one this soon after an error proves nothing."""
_STREAM_SUFFIX = re.compile(r"(?:std)?(?:out|err)(?:\.log|\.txt)?(?:\.gz|\.zst)?$")


class Outcome:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._restarts = {note.place.stream: note.place.offset for note in ledger.of("death") if self._retried(note)}
        self._launcher_lines = {note.place[:2] for note in ledger.of("stop") + ledger.of("death")}
        self._finished = {self._job_of(stream) for stream in ledger.last_success}

    def survived(self, event: Event) -> bool:
        """Return whether the program continued after every occurrence.

        A kernel or launcher message is never survived.
        """
        from_kernel = event.signature is not None and event.signature.category == "hardware" and not event.raised
        if from_kernel or event.place[:2] in self._launcher_lines:
            return False
        return event.survived or all(
            self._ledger.progress.get((stream, tag), -1) > offset for stream, (offset, tag) in event.last.items()
        )

    def signs_of_failure(self, events: Iterable[Event], marks: bool) -> list[Place]:
        """Return the places of the events that show a failure.

        With `marks`, include the lines that only say how a process ended.
        """
        ledger = self._ledger
        places = [each.place for each in events if not (self.survived(each) or self._recovered_from(each))]
        if marks:
            notes = ledger.of("failure")
            if not any(each.raised for each in ledger.events.values()):
                notes += ledger.of("traceback")
            notes += ledger.of("wait")
            places += [note.place for note in notes if not self._is_superseded(note)]
        return places + [note.place for note in ledger.of("death") if (marks or places) and not self._retried(note)]

    def _recovered_from(self, event: Event) -> bool:
        """Return whether a success or a restart followed the event."""
        cause = event.signature is None or event.signature.role == "cause"
        success_margin = _EPILOGUE_BYTES if event.trace.uncaught else 0
        farewell_margin = _EPILOGUE_BYTES if cause else 0
        return all(
            offset <= self._restarts.get(stream, -1)
            or offset + success_margin < self._ledger.last_success.get(stream, -1)
            or offset + farewell_margin < self._ledger.last_farewell.get(stream, -1)
            or (
                stream not in self._ledger.last_success
                and event.trace.caught
                and self._job_of(stream) in self._finished
            )
            for stream, (offset, _) in event.last.items()
        )

    def _is_superseded(self, note: Note) -> bool:
        """Return whether a restart, a success or progress followed the note."""
        stream, ledger = note.place.stream, self._ledger
        later = [ends.get(stream, -1) for ends in (self._restarts, ledger.last_success)]
        later += [ledger.last_farewell.get(stream, -1) - _EPILOGUE_BYTES]
        if note.speaker == NOBODY:
            later.append(ledger.progress.get((stream, ""), -1))
        return note.place.offset <= max(later)

    def _retried(self, death: Note) -> bool:
        """Return whether torchrun restarted the worker.

        It prints a worker's local rank each time one fails, and its global rank only when it gives up.
        """
        worker = "local" in death.fields and "rank" not in death.fields
        return worker and self._ledger.progress.get((death.place.stream, ""), -1) > death.place.offset

    def _job_of(self, stream: int) -> str:
        """Return the part of the path that a job's output and error files share."""
        return _STREAM_SUFFIX.sub("", self._ledger.paths[stream])
