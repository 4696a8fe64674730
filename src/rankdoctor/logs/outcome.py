"""Decides how an attempt ended, from the strongest evidence first.

1. The scheduler, a launcher or a shell reports a bad exit. Nothing in the same attempt excuses that.
2. An exception was not caught. Output below it may have sat in a buffer or come from the next command, so progress
   excuses it only if it is live and the exception ended a helper process.
3. Any other error counts unless progress, a success or a long stretch of output follows it. If its meaning is not
   certain, the scheduler's report of success outweighs it too.
4. A `possible` match never fails a job by itself. If the log stops on one, the outcome is left open.

If the job was told to stop before any of these, they are fallout.
"""

import re
from collections.abc import Iterable
from functools import cached_property

from rankdoctor.logs.job_names import shared_name
from rankdoctor.logs.ledger import Event, Ledger, Note, Place
from rankdoctor.logs.speakers import NOBODY
from rankdoctor.logs.tracebacks import is_plain_error
from rankdoctor.model.report import JobOutcome

WRAPPERS = re.compile(
    r"(?:KeyboardInterrupt|SystemExit|SignalException|ChildFailedError|CalledProcessError|Process(?:Raised|Exited)Exception"
    r"|BrokenPipeError|BrokenProcessPool|EOFError|CancelledError|RemoteTraceback|RayTaskError|ExceptionGroup|Actor\w*Error)$"
)
PEER_CATEGORIES = ("network", "rendezvous", "mpi", "ssh")
"""A peer's death can cause errors in these categories."""

_NEAR = 1500
"""An error this many bytes before an ending may be what led to it."""
_FAR = 16_384
"""This is more than a script's epilogue, or the buffer that a process flushes as it dies."""
_ROUTINE = 3
_PASTED_LINES = 2
_FROM_SCHEDULER = re.compile(r"slurm-(?:out-of-memory|time-limit|preempted|node-failure)|pbs-limit")
_PREEMPTED = "slurm-preempted"
_ABOUT_A_PEER = re.compile(r"(?i)time.?d? ?out|connect|refused|reset|closed|broken|peer|nccl|gloo|store|rendezvous")
_PYTHON_WARNING = re.compile(r"\.py:\d+: \w*Warning: ")
_MONITORS = re.compile(r"/(?:wandb|tensorboardX?|tqdm|mlflow|comet_ml|neptune|clearml)/")
_WARNING = re.compile(r"(?:\S+ ){0,3}?\W*(?:W\d{3,4} |W |WARNING\b|INFO\b|\w*Warning: )")
_ERROR_WORDS = re.compile(r"(?i)error|fatal|fail|abort|cannot|unable|could not|refused|timed out|killed|fault")


def has_own_error(ledger: Ledger) -> bool:
    """Return whether the ledger has an error that the death of a peer or a launcher cannot explain."""
    for event in ledger.events.values():
        if event.is_victim or event.survived:
            continue
        if signature := event.signature:
            is_definite = event.raised or (signature.confidence != "possible" and signature.effect == "stops")
            is_cause = signature.role == "cause" and signature.category != "unknown"
            if signature.category in PEER_CATEGORIES and (not event.raised or _ABOUT_A_PEER.search(event.place.text)):
                continue
            if is_cause and is_definite and not _FROM_SCHEDULER.fullmatch(signature.id):
                return True
        elif event.raised and event.trace.frames and not WRAPPERS.search(event.raised.name):
            return True
    return False


def has_reported_failure(ledger: Ledger) -> bool:
    """Return whether the ledger shows that a process ended badly or was stopped, for whatever reason."""
    notes = ledger.of("death") + ledger.of("stop") + ledger.of("wait") + ledger.of("cancel")
    return bool(notes) or ledger.uncaught_at is not None


class Outcome:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._launcher_lines = {note.place[:2] for note in ledger.of("stop") + ledger.of("death")}
        self._report = max(ledger.of("report"), key=lambda note: note.place, default=None)
        requests = sorted(filter(self._was_obeyed, ledger.of("cancel")), key=lambda note: note.place)
        self._requests = requests
        self._stops = {note.place.stream: note.place.offset for note in reversed(requests)}

    def decide(self, events: Iterable[Event], marks: bool, failed: bool | None) -> tuple[JobOutcome, list[Place]]:
        """Return the outcome, and the places that show a failure or a cancellation.

        With `marks`, lines that only say how a process ended are enough. `failed` is the result, if that is known.
        """
        if failed is False:
            return "succeeded", []
        stopping = [each for each in events if not each.signature or each.signature.effect == "stops"]
        shown = [each for each in stopping if self._shows_failure(each)]
        notes = self._bad_exits() + self._failure_notes() if marks or shown else []
        signs = [each.place for each in shown] + [note.place for note in notes]
        if signs and not failed and not notes and all(map(_is_guess, shown)) and not self._has_failing_exception():
            signs = []
        if self._requests and not (signs and self._failed_before_stop(shown, signs)):
            if not failed and self._stopped_in_order():
                return "succeeded", []
            return "cancelled", [note.place for note in self._requests]
        if signs or failed:
            return "failed", signs
        said_farewell = any(map(self._ends_well, self._ledger.last_farewell)) and not self.last_error
        return "succeeded" if self.has_succeeded or said_farewell else "unknown", []

    def _has_failing_exception(self) -> bool:
        """Return whether an exception shows a failure. A guess may explain one, and so take its place."""
        return any(each.raised and self._shows_failure(each) for each in self._ledger.events.values())

    def stops_on_guess(self, event: Event) -> bool:
        """Return whether the event is only a `possible` match, and the log stops on it."""
        return _is_guess(event) and self._may_have_ended_job(event) and self._is_last_word(event)

    @cached_property
    def has_succeeded(self) -> bool:
        """Return whether the scheduler or the program, and not only a script's last line, reports success."""
        return bool(self._report or self._ledger.of("shutdown")) or any(map(self._ends_well, self._ledger.last_success))

    @cached_property
    def last_error(self) -> Place | None:
        """Return the line that looks like an error at the end of a log, unless it is one that the job survives."""
        last = self._ledger.unknown_error
        return last if last and not self._is_survivable(last) and not self._is_known_notice(last) else None

    def _is_known_notice(self, place: Place) -> bool:
        """Return whether a line is a message that jobs usually survive. A script's failed last command is not one."""
        return any(
            each.last.get(place.stream, (-1, ""))[0] == place.offset
            for each in self._ledger.events.values()
            if each.signature and each.signature.effect != "stops" and each.signature.category != "job-file"
        )

    def _is_survivable(self, place: Place) -> bool:
        """Return whether a line introduces or is part of the last occurrence of an error that the job survived."""
        return any(
            place.stream in each.last
            and -_NEAR // 5 < each.last[place.stream][0] - place.offset < _FAR // 2
            and self.survived(each)
            for each in self._ledger.events.values()
            if each.raised
        )

    def is_final(self, place: Place) -> bool:
        """Return whether neither progress nor success follows a line."""
        is_followed = self._ledger.progressed_after(*place[:2]) or self._went_on(*place[:2], is_definite=True)
        return not is_followed and not self._is_survivable(place)

    def survived(self, event: Event) -> bool:
        """Return whether the program continued after every occurrence.

        A kernel or launcher message is never survived.
        """
        from_kernel = event.signature is not None and event.signature.category == "hardware" and not event.raised
        if from_kernel or event.place[:2] in self._launcher_lines or self.is_from_scheduler(event):
            return False
        steps = [self._ledger.progressed_after(stream, at, tag) for stream, (at, tag) in event.last.items()]
        if _is_uncaught(event):
            return not _ended_own_script(event) and all(step and step.is_live for step in steps)
        return (
            event.survived or all(steps) or _is_in_monitor(event) or (_is_routine(event) and not self._launcher_lines)
        )

    def follows_stop(self, event: Event) -> bool:
        """Return whether the event came only after the job was told to stop."""
        return self._is_after_stop(event.place) and not self.is_from_scheduler(event)

    def is_left_behind(self, event: Event) -> bool:
        """Return whether the job went on past the event, and something stronger ended it."""
        if self.is_from_scheduler(event):
            return False
        if self._was_ended_by_scheduler and not self._shows_failure(event):
            return True
        if event.raised or not event.signature:
            return False
        # A library's message does not explain why the job's own code then raised an ordinary exception.
        is_weak = event.signature.confidence != "confirmed" or _PYTHON_WARNING.search(event.place.text) is not None
        return is_weak and any(event.place < each.place for each in self._own_exceptions)

    @cached_property
    def _own_exceptions(self) -> list[Event]:
        """Return the uncaught exceptions that the job's own code raised, and that no signature knows."""
        return [
            each
            for each in self._ledger.events.values()
            if each.raised and not each.signature
            if is_plain_error(each.raised.name) or each.raised.name in ("ValueError", "AssertionError")
            if _is_uncaught(each) and not self.survived(each) and not self._is_after_stop(each.place)
        ]

    @staticmethod
    def is_from_scheduler(event: Event) -> bool:
        """Return whether the event is the scheduler's word on why it ended the job."""
        return event.signature is not None and _FROM_SCHEDULER.fullmatch(event.signature.id) is not None

    @cached_property
    def _was_ended_by_scheduler(self) -> bool:
        return any(map(self.is_from_scheduler, self._ledger.events.values()))

    def _shows_failure(self, event: Event) -> bool:
        if self.is_from_scheduler(event):
            return True
        if not self._may_have_ended_job(event):
            return False
        signature, last = event.signature, [(stream, at) for stream, (at, _) in event.last.items()]
        if _is_uncaught(event):
            return any(self._ledger.last_success.get(stream, 0) < at + _FAR for stream, at in last)
        if _is_guess(event):
            is_pasted = event.place.number <= _PASTED_LINES and not self._ledger.progress
            return (is_pasted or _ERROR_WORDS.search(event.place.text) is not None) and self._is_last_word(event)
        is_certain = signature is not None and signature.confidence == "confirmed" and event.raised is not None
        if is_certain and not (self.has_succeeded or self._ledger.last_farewell or self._ledger.progress):
            # Other ranks may write at length after one has died, in a job that never got to work.
            return True
        is_definite = signature is None or (signature.role == "cause" and signature.confidence == "confirmed")
        return not all(self._went_on(stream, at, is_definite or bool(event.raised)) for stream, at in last)

    def _may_have_ended_job(self, event: Event) -> bool:
        """Return whether the event is an error that was not survived, is no warning, and came before any stop."""
        if self.survived(event) or self._is_after_stop(event.place):
            return False
        if event.raised or not (signature := event.signature):
            return True
        has_exited_well = self._report is not None and self._report.fields.get("how") == "0"
        if _PYTHON_WARNING.search(event.place.text) or (has_exited_well and signature.confidence != "confirmed"):
            return False
        return signature.confidence != "possible" or not _WARNING.match(event.place.text)

    def _is_last_word(self, event: Event) -> bool:
        return any(self._stops_on(stream, at) for stream, (at, _) in event.last.items())

    def _went_on(self, stream: int, offset: int, is_definite: bool) -> bool:
        """Return whether the job got past an error. A script says farewell even after a definite one."""
        ledger = self._ledger
        if offset < ledger.last_success.get(stream, -1):
            return True
        if offset + _FAR < self._end_of(stream) and not self.last_error and "exception" not in ledger.partial:
            return True
        if stream not in ledger.last_success and shared_name(self._paths[stream]) in self._finished:
            return True
        return not is_definite and offset + _NEAR < ledger.last_farewell.get(stream, -1)

    def _stops_on(self, stream: int, offset: int) -> bool:
        """Return whether little follows this offset, and nothing that says that the job ended well."""
        is_last = self._end_of(stream) < offset + _NEAR and self._ledger.last_farewell.get(stream, -1) < offset
        return is_last and not self._went_on(stream, offset, is_definite=False)

    def _end_of(self, stream: int) -> int:
        return self._stops.get(stream, self._ledger.ends.get(stream, 0))

    def _ends_well(self, stream: int) -> bool:
        """Return whether no more work follows the stream's last word of success."""
        last = max(self._ledger.last_success.get(stream, -1), self._ledger.last_farewell.get(stream, -1))
        return not self._ledger.progressed_after(stream, last + _FAR)

    @cached_property
    def _paths(self) -> dict[int, str]:
        return dict(zip(self._ledger.ends, self._ledger.paths, strict=True))

    @cached_property
    def _finished(self) -> set[str]:
        """Return the shared names of the streams in which the program reports its success."""
        return {shared_name(self._paths[stream]) for stream in filter(self._ends_well, self._ledger.last_success)}

    def _bad_exits(self) -> list[Note]:
        notes = [note for note in self._ledger.of("death") if not self._is_after_stop(note.place)]
        if self._report and self._report.fields.get("how") != "0" and not self._requests:
            notes.append(self._report)
        return notes

    def _failure_notes(self) -> list[Note]:
        """Return the lines that say that something failed or waited in vain, unless the job got past them."""
        ledger = self._ledger
        notes = ledger.of("failure") + ledger.of("wait")
        if not ledger.has_exception:
            notes += ledger.of("traceback")
        return [note for note in notes if not self._is_after_stop(note.place) and not self._got_past(note)]

    def _got_past(self, note: Note) -> bool:
        stream, offset = note.place[:2]
        if "final" in note.fields:
            return offset + _FAR < self._ledger.last_success.get(stream, 0)
        has_progressed = note.speaker == NOBODY and self._ledger.progressed_after(stream, offset) is not None
        return has_progressed or self._went_on(stream, offset, is_definite=True)

    def _was_obeyed(self, request: Note) -> bool:
        """Return whether a request to stop took effect. A program may catch a signal and work on."""
        stream, offset = request.place[:2]
        return "by" in request.fields or not self._ledger.progressed_after(stream, offset + _FAR)

    def _is_after_stop(self, place: Place) -> bool:
        return place.offset >= self._stops.get(place.stream, place.offset + 1)

    def _failed_before_stop(self, shown: list[Event], signs: list[Place]) -> bool:
        """Return whether these signs of failure led to the request to stop, or make it beside the point.

        An early complaint that the job worked past did not. Nor did a launcher's own words as it stops the job.
        """
        ledger = self._ledger
        if any(self.is_from_scheduler(each) and each.signature and each.signature.id != _PREEMPTED for each in shown):
            return True
        if ledger.of("wait") or any(not self._is_after_stop(note.place) for note in ledger.of("death")):
            return True
        return any(
            not self.is_from_scheduler(each)
            and (each.signature is None or each.signature.role == "cause")
            and not (each.raised and WRAPPERS.search(each.raised.name))
            and (each.raised or (each.signature and each.signature.confidence == "confirmed"))
            for each in shown
        )

    def _stopped_in_order(self) -> bool:
        """Return whether the program was sent a signal, and then said that it had shut down."""
        ends = {
            note.place.stream: note.place.offset for note in self._ledger.of("shutdown")
        } | self._ledger.last_success
        return all(
            "by" not in note.fields and note.place.offset < ends.get(note.place.stream, -1) for note in self._requests
        )


def _is_guess(event: Event) -> bool:
    """Return whether the event is a `possible` cause, and neither an exception nor the scheduler's word."""
    signature = event.signature
    if not signature or event.raised or Outcome.is_from_scheduler(event):
        return False
    return (signature.role, signature.effect, signature.confidence) == ("cause", "stops", "possible")


def _is_uncaught(event: Event) -> bool:
    return event.trace.uncaught and not event.trace.ignored


def _ended_own_script(event: Event) -> bool:
    """Return whether an uncaught exception ended a script of the user's, and not a helper that a package started."""
    return any(frame.own and frame.path.endswith(".py") for frame in event.trace.frames)


def _is_in_monitor(event: Event) -> bool:
    """Return whether an exception ended only a thread that reports on the job."""
    frames = event.trace.frames
    is_thread = bool(frames) and frames[-1].path.endswith("/threading.py") and not any(each.own for each in frames)
    return is_thread and any(_MONITORS.search(each.path) for each in frames)


def _is_routine(event: Event) -> bool:
    """Return whether the program caught this exception time and again, so that it survives the last one too."""
    is_definite = event.signature is not None and event.signature.confidence == "confirmed"
    if not event.raised or event.is_victim or is_definite or event.count < _ROUTINE:
        return False
    is_repeated = event.count > len(event.speakers)
    return is_repeated and event.first_offset + _FAR < event.last.get(event.place.stream, (0, ""))[0]
