"""Finds when a running job last wrote output, and what the rank at fault wrote last.

Only files that this host can read are quoted. Output that goes to a terminal or a pipe leaves no trace.
"""

import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from rankdoctor.analysis.hang.diagnosis import Cause
from rankdoctor.logs import speakers, tidy
from rankdoctor.model.live import JobSample
from rankdoctor.model.slurm_job import LogFile
from rankdoctor.probe.live.patience import within
from rankdoctor.redact.detect.credentials import spans, without
from rankdoctor.text.wording import brief

_SECONDS_FOR_FILES = 2
"""A file server that has stopped answering may be the very reason for the hang."""
_TAIL_BYTES = 1 << 16
_MOST_SHARED_FILES = 4
_LONGEST_QUOTE = 160
_NUMBERS_TASKS = ("slurm", "ompi", "pmi")
"""Under these launchers, the task in a line's label or a file's name is the rank."""
_OWN_LABEL = re.compile(r"\W*rank[ _:=]?(\d{1,7})\b", re.IGNORECASE)


class JobOutput:
    """The files to which a job writes its standard output and standard error."""

    def __init__(self, sample: JobSample, find_logs: Callable[[], list[LogFile]]) -> None:
        self._sample = sample
        self._ages: list[float] = []
        self._targets: dict[str, float] = {}
        """When each file was last written, as the job's own hosts see it."""
        self._modified: dict[str, float] = {}
        """When each file that this host can see was last written."""
        self._writers: defaultdict[str, set[int | None]] = defaultdict(set)
        """The ranks that are known to write to each file. None stands for a launcher, which relays any rank."""
        self._tasks_are_ranks = all(rank.launcher in _NUMBERS_TASKS for _, _, rank in sample.ranks())
        self.has_grown = False
        """The job wrote output while it was sampled."""
        self._is_known = False
        with suppress(TimeoutError):
            within(_SECONDS_FOR_FILES, lambda: self._find_files(find_logs))

    @property
    def silent_seconds(self) -> float | None:
        """Return the age of the job's newest output, or None if that is not known."""
        return max(0, min(self._ages)) if self._ages and self._is_known else None

    @property
    def paths(self) -> list[str]:
        return list({**self._targets, **self._modified})

    def _find_files(self, find_logs: Callable[[], list[LogFile]]) -> None:
        for host in self._sample.hosts:
            # A file that was appended to may be older than the job.
            begun = min((process.started or 0 for process in host.processes), default=0)
            for process in host.processes:
                for output in (process.stdout, process.stderr):
                    if output is None or output.modified is None:
                        continue
                    self._ages.append(host.started + host.seconds - max(output.modified, begun))
                    self.has_grown |= output.modified > host.started
                    self._targets[output.target] = output.modified
                    if process.role in ("rank", "launcher"):
                        self._writers[output.target].add(process.rank.number if process.rank else None)
        for path, modified in self._targets.items():
            # The same path may lead to another file on this host.
            if (here := _find_modification_time(path)) and abs(here - modified) < 1:
                self._modified[path] = here
        for log in find_logs():
            if log.attempts and (here := _find_modification_time(log.path)):
                self._modified[log.path] = here
                self._ages.append(time.time() - here)
                self.has_grown |= any(host.started < here <= time.time() for host in self._sample.hosts[:1])
                if log.task is not None and self._tasks_are_ranks:
                    self._writers[log.path].add(log.task)
        self._is_known = True

    def quote_last_lines(self, causes: Iterable[Cause]) -> dict[Cause, str]:
        """Return a sentence for each cause that holds the job up, if its rank or the job has written anything."""
        quotes: dict[Cause, str] = {}

        def quote_each() -> None:
            for cause in causes:
                if cause.kind != "straggler" and (quote := self._quote(cause.ranks[0] if cause.ranks else None)):
                    quotes[cause] = quote

        if self._is_known:
            with suppress(TimeoutError):
                within(_SECONDS_FOR_FILES, quote_each)
        return dict(quotes)

    def _quote(self, rank: int | None) -> str | None:
        newest_first = sorted(self._modified, key=lambda path: -self._modified[path])
        own = [path for path in newest_first if rank is not None and self._find_only_writer(path) == rank]
        for path in own:
            if lines := _read_last_lines(path):
                return f"rank {rank} last wrote {_quoted(lines[0].message)}"
        shared = [path for path in newest_first if self._find_only_writer(path) is None]
        lines = [line for path in shared[:_MOST_SHARED_FILES] for line in _read_last_lines(path)]
        for line in lines if rank is not None else ():
            if line.label.task == rank and self._tasks_are_ranks:
                return f"rank {rank} last wrote {_quoted(line.message)}"
            named = _OWN_LABEL.match(line.message)
            if line.label.rank == rank or (named and int(named[1]) == rank):
                return f"the last line of output that is marked as rank {rank}'s is {_quoted(line.text)}"
        return f"the job last wrote {_quoted(lines[0].text)}" if lines else None

    def _find_only_writer(self, path: str) -> int | None:
        writers = self._writers.get(path, set())
        return next(iter(writers)) if len(writers) == 1 else None


def _find_modification_time(path: str) -> float | None:
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return status.st_mtime
    return None


def _read_last_lines(path: str) -> list[speakers.Line]:
    """Return the lines at the end of a file that have any text, the last first."""
    try:
        with open(path, "rb") as file:
            start = file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            data = file.read(_TAIL_BYTES)
    except OSError:
        return []
    texts = re.split(r"[\r\n]", tidy.clean(data).decode(errors="replace"))
    if start:
        del texts[0]
    return [line for line in map(speakers.split, reversed(texts)) if line.message.strip()]


def _quoted(text: str) -> str:
    """Mask credentials before the text is cut, since half of one would no longer be recognised."""
    return f'"{brief(without(text, spans(text)), _LONGEST_QUOTE)}"'
