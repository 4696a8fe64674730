"""Brings `outcome` up to date in the report that `--output` holds, once the job has ended."""

import os
import pickle
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from rankdoctor.commands.run.decision import RunOptions
from rankdoctor.commands.run.subprocesses import close, fork_worker, kill_without_waiting

if TYPE_CHECKING:
    from rankdoctor.model.report import Attempt, JobOutcome, Report

_SECONDS_TO_WRITE = 5.0
_TITLES = {
    "succeeded": "it exited with status 0",
    "failed": "it exited with an error",
    "cancelled": "it was interrupted",
    "unknown": "it was submitted",
}


class LatestReport:
    """Keeps the last report in a memory file, since each report is made by a different process.

    Reports must be written through `options`.
    """

    def __init__(self, options: RunOptions) -> None:
        self.options, self._write = options, options.write
        self._file: int | None = None
        if options.updates_outcome:
            self._file = os.memfd_create("report")
            descriptors = (*options.descriptors, self._file)
            self.options = options._replace(
                write=self._write_and_keep, keep_attempts=self._keep_attempts, descriptors=descriptors
            )

    def _write_and_keep(self, report: "Report", manuals: Mapping[str, str] | None) -> None:
        assert self._file is not None
        self._write(report, manuals)
        os.pwrite(self._file, pickle.dumps(report), 0)

    def _keep_attempts(self, attempts: tuple["Attempt", ...]) -> None:
        from msgspec.structs import replace

        assert self._file is not None
        if size := os.fstat(self._file).st_size:
            report = pickle.loads(os.pread(self._file, size, 0))
            os.pwrite(self._file, pickle.dumps(replace(report, attempts=attempts)), 0)

    def conclude(self, outcome: "JobOutcome", wait: Callable[[int, float], bool]) -> None:
        """Write the report again with this outcome. `wait` returns whether a file became readable in time."""
        file = self._file
        if file is None or not (size := os.fstat(file).st_size):
            return

        def rewrite() -> None:
            from msgspec.structs import replace

            from rankdoctor.model.report import Attempt

            report = pickle.loads(os.pread(file, size, 0))
            if report.outcome != outcome:
                *earlier, last = report.attempts or [Attempt(outcome, "")]
                attempts = (*earlier, replace(last, outcome=outcome, title=_TITLES.get(outcome, last.title)))
                self._write(replace(report, outcome=outcome, attempts=attempts), None)

        done, lives = os.pipe()
        pid = fork_worker(rewrite, [lives, *self.options.descriptors], "the update of the report")
        close(lives)
        wait(done, _SECONDS_TO_WRITE)
        kill_without_waiting(pid)
