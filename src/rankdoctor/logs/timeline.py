"""Sorts the streams into jobs, and each job into attempts.

Each stream fills a ledger of its own, and starts a new one where an attempt may begin. A job's last attempt is the last
piece of every one of its streams. Of the earlier attempts, only a line is kept.
"""

from collections import deque
from dataclasses import dataclass, field

from rankdoctor.data.signatures import Signature
from rankdoctor.logs.catalog import Catalog
from rankdoctor.logs.excerpts import Excerpts
from rankdoctor.logs.findings import diagnose
from rankdoctor.logs.job_names import job_id
from rankdoctor.logs.ledger import Ledger, Place
from rankdoctor.logs.outcome import has_own_error, has_reported_failure
from rankdoctor.logs.restarts import Restart
from rankdoctor.model.report import Attempt

_MAX_ATTEMPTS = 1000
_MIN_RUN_BYTES = 16 * 1024
_GRACE_BYTES = 64 * 1024
"""Ranks that are being stopped may print this much, if only by flushing their buffers."""


@dataclass
class Job:
    id: str
    """This is empty if the files' names give none."""
    ledger: Ledger
    """This holds the last attempt."""
    start: Place
    earlier: list[Attempt] = field(default_factory=list)


class Track:
    """The attempts in one stream."""

    def __init__(self, job: Job, start: Place, catalog: Catalog) -> None:
        self.job, self._catalog = job, catalog
        self.ledger, self.start = job.ledger.sibling(start.path), start
        self.earlier: deque[Attempt] = deque(maxlen=_MAX_ATTEMPTS)
        self._previous: tuple[Ledger, Place, Restart] | None = None
        """This is the attempt before the present piece, which may yet turn out to be a part of it."""

    def begin(self, start: Place, restart: Restart) -> None:
        """Start a piece that may be a new attempt."""
        self.settle(start.offset)
        self._previous = self.ledger, self.start, restart
        self.ledger, self.start = self.ledger.sibling(start.path), start

    def settle(self, end: int) -> None:
        """End the present piece at this offset, as an attempt or as the rest of the previous one."""
        if not self._previous:
            return
        (ledger, start, restart), self._previous = self._previous, None
        if _stands_alone(self.ledger, restart, end - self.start.offset):
            ledger.forget_survival()
            diagnosis = diagnose(ledger, self._catalog, (), None)
            self.earlier.append(Attempt(diagnosis.outcome, diagnosis.title, start.path, start.number))
        else:
            ledger.absorb(self.ledger)
            self.ledger, self.start = ledger, start


class Timeline:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._jobs: dict[str, Job] = {}
        self.harmless: dict[str, Signature] = {}
        self.paths: list[str] = []
        self.lines = 0

    def open(self, path: str) -> Track:
        """Start to follow a stream."""
        start, name = Place(len(self.paths), 0, path, 1, ""), job_id(path)
        self.paths.append(path)
        if name not in self._jobs:
            self._jobs[name] = Job(name, Ledger(self.harmless, Excerpts()), start)
        return Track(self._jobs[name], start, self._catalog)

    def close(self, track: Track, end: int) -> None:
        """Add a stream that ended at this offset to its job."""
        track.settle(end)
        _join(track.job, Job("", track.ledger, track.start, [*track.earlier]))

    def jobs(self, is_one_job: bool = False) -> list[Job]:
        """Return the jobs. Files without an id, such as a kernel log, belong to the only job that has one."""
        if len(self._jobs) > 1 and (is_one_job or len(self._jobs.keys() - {""}) == 1):
            first, *others = sorted(self._jobs.values(), key=lambda job: not job.id)
            for job in others:
                _join(first, self._jobs.pop(job.id))
        return [*self._jobs.values()] or [Job("", Ledger(self.harmless, Excerpts()), Place(0, 0, "", 1, ""))]


def _join(job: Job, part: Job) -> None:
    job.ledger.absorb(part.ledger)
    if len(part.earlier) > len(job.earlier):
        job.earlier, job.start = part.earlier, part.start


def _stands_alone(piece: Ledger, restart: Restart, length: int) -> bool:
    """Return whether a piece of a stream is an attempt: it does work, or fails in a way that is not fallout."""
    if restart.is_recorded or has_own_error(piece):
        return True
    has_failed = has_reported_failure(piece)
    if not (piece.progress or piece.last_success):
        if restart.repeats_opening and not has_failed and length > _MIN_RUN_BYTES:
            return True
        return restart.is_announced and (has_failed or bool(piece.last_farewell or piece.of("report")))
    has_own_ending = bool(piece.last_success) or any("by" in note.fields for note in piece.of("cancel"))
    if restart.is_announced or length > _GRACE_BYTES:
        return True
    if restart.needs_length:
        return has_own_ending
    return not has_failed or (has_own_ending and not piece.last_success)
