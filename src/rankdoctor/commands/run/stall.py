"""`run --stall`: inspects the job when its output has stopped, and shortly before Slurm's time limit.

One process keeps the time, with every signal blocked. Each inspection is a further process, which may crash or hang.
Both die with their parents, and neither is waited for.
"""

import contextlib
import math
import os
import signal
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rankdoctor.commands.run.decision import RunOptions, only_submits
from rankdoctor.commands.run.explain_output import OutputWatcher
from rankdoctor.commands.run.subprocesses import (
    close,
    fork_worker,
    is_readable,
    kill_without_waiting,
    say,
    signal_on_parent_exit,
)
from rankdoctor.text.wording import name_duration
from rankdoctor.text.words import Argv

if TYPE_CHECKING:
    from rankdoctor.model.report import Report

_LONGEST_TICK = 1.0
_SUSPENSION = 30.0
"""A tick that takes this long means that the scheduler had suspended the job."""
_SILENCES_BEFORE_BACKOFF = 3
_REPEAT_FACTOR = 4
_LEAD = 120.0
"""How long before the time limit the job is inspected."""
_TIME_FOR_LONG_WINDOW = 100.0
_TIME_TO_INSPECT = 300.0


def start_watching(
    pid: int, command: Argv, env: Mapping[str, str], output: OutputWatcher, options: RunOptions
) -> int | None:
    """Start the process that watches the job `pid`, and return its pid. Only a Slurm step's first task does."""
    if options.stall is None or (_is_one_of_several_tasks(env) and env.get("SLURM_PROCID") != "0"):
        return None
    if only_submits(command):
        say("--stall cannot watch a job that is only submitted; put `run --stall` on the script's launch line")
        return None
    parent, seconds = os.getpid(), options.stall

    def watch() -> None:
        os.setsid()
        signal_on_parent_exit(parent, signal.SIGKILL)
        os.environ.update(env)
        _Watcher(pid, output, options).run(seconds)

    try:
        return fork_worker(watch, [*output.files, *options.descriptors], "the watch for a stall")
    except OSError as error:
        say(f"the watch for a stall could not be started ({error.strerror})")
        return None


def _is_one_of_several_tasks(env: Mapping[str, str]) -> bool:
    """Tell whether `run` is itself behind `srun`, so that its own child is only a part of the job."""
    return env.get("SLURM_STEP_NUM_TASKS", "1") != "1"


class Schedule:
    """Decides which silences are inspected, so that a job with many long pauses cannot flood its log."""

    def __init__(self, seconds: float) -> None:
        self._threshold = self.due = seconds
        """`due` is the length at which the present silence is inspected next."""
        self._inspected_silences = 0
        self.is_repeat = False
        """The present silence has been inspected before."""

    def note_output(self) -> None:
        if self.is_repeat:
            self._inspected_silences += 1
            if self._inspected_silences >= _SILENCES_BEFORE_BACKOFF:
                self._threshold *= 2
        self.due, self.is_repeat = self._threshold, False

    def note_inspection(self, silence: float, is_hung: bool) -> None:
        """Plan another look at a job that was not hung, since it may come to hang without writing anything."""
        self.due, self.is_repeat = math.inf if is_hung else _REPEAT_FACTOR * silence, True


class _Watcher:
    def __init__(self, pid: int, output: OutputWatcher, options: RunOptions) -> None:
        self._pid, self._output, self._options = pid, output, options
        self._marks = output.read_marks()
        self._last_output = time.monotonic()
        self._limit = math.inf
        """When Slurm will end the job, on the monotonic clock."""

    @property
    def _silence(self) -> float:
        return time.monotonic() - self._last_output

    def run(self, seconds: float) -> None:
        schedule = Schedule(seconds)
        self._limit = _ask_for_limit()
        lead = min(_LEAD, (self._limit - time.monotonic()) / 2)
        while True:
            before = time.monotonic()
            time.sleep(min(_LONGEST_TICK, seconds / 4))
            was_suspended = time.monotonic() - before > _SUSPENSION or _is_stopped(os.getppid())
            if self._has_new_output() or was_suspended:
                self._last_output = time.monotonic()
                schedule.note_output()
            if self._limit - time.monotonic() <= lead:
                # The limit may have been raised meanwhile.
                self._limit = _ask_for_limit()
                if (left := self._limit - time.monotonic()) <= lead + 2 * _LONGEST_TICK:
                    is_hung = self._inspect(f"Slurm's time limit is {name_duration(max(0, left))} away")
                    schedule.note_inspection(max(self._silence, seconds), is_hung)
                    lead = -math.inf
            elif self._silence >= schedule.due:
                is_hung = self._inspect(f"no output for {name_duration(self._silence)}", schedule.is_repeat)
                schedule.note_inspection(self._silence, is_hung)

    def _has_new_output(self) -> bool:
        before, self._marks = self._marks, self._output.read_marks()
        return self._marks is None or self._marks != before

    def _inspect(self, reason: str, only_if_hung: bool = False) -> bool:
        """Inspect the job in a process of its own, and tell whether it is hung."""
        reader, writer = os.pipe()
        parent = os.getpid()

        def work() -> None:
            signal_on_parent_exit(parent, signal.SIGKILL)
            # Launchers inherit the mask, and must be able to end.
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            report = self._take_report()
            is_hung, has_resumed = report.verdict == "fail", self._has_new_output()
            if is_hung or not only_if_hung:
                with contextlib.suppress(OSError):
                    _publish(reason, report, self._options)
            os.write(writer, bytes([is_hung, has_resumed]))

        pid = fork_worker(work, [writer, *self._output.files, *self._options.descriptors], "the inspection")
        close(writer)
        answer = os.read(reader, 2) if is_readable(reader, _TIME_TO_INSPECT) else b""
        close(reader)
        kill_without_waiting(pid)
        is_hung, has_resumed = answer or (False, False)
        marks = self._output.read_marks()
        if marks and self._marks and not has_resumed:
            # The report may have gone to the job's own file, where it must not count as the job's output.
            self._marks = self._marks._replace(file_sizes=marks.file_sizes)
        return bool(is_hung)

    def _take_report(self) -> "Report":
        from rankdoctor.commands.inspect import Options, inspect_job, inspect_process
        from rankdoctor.commands.inspect.running import DEFAULT_SECONDS

        options = Options(ignored=self._options.ignored)
        if self._limit - time.monotonic() < _TIME_FOR_LONG_WINDOW:
            options = options._replace(seconds=DEFAULT_SECONDS)
        if _is_one_of_several_tasks(os.environ):
            return inspect_job(None, options)
        return inspect_process(self._pid, options._replace(measure_silence=self._measure_silence))

    def _measure_silence(self) -> float:
        marks = self._output.read_marks()
        return self._silence if marks is not None and marks == self._marks else 0


def _publish(reason: str, report: "Report", options: RunOptions) -> None:
    """Write the report. Its text goes to the log even with `--output`, where a later report will replace it."""
    is_quiet = report.verdict == "pass" and all(each.severity == "note" for each in report.findings)
    # The job's last line may be unfinished, as a progress bar is.
    os.write(2, b"\n")
    if is_quiet and options.brief and not options.discreet:
        say(f"{reason}, but the job is making progress: {report.passed[0].what}")
        return
    say(f"{reason}; the job was inspected, and is left running:")
    if options.write_to_log:
        options.write_to_log(report)
    options.write(report, None)


def _is_stopped(pid: int) -> bool:
    """Tell whether a process is stopped, as `run` is after Ctrl-Z."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")


def _ask_for_limit() -> float:
    """Return when Slurm will end this allocation, on the monotonic clock, or infinity if that is not known."""
    job_id = os.environ.get("SLURM_JOB_ID", "")
    if not job_id.isdecimal():
        return math.inf
    from rankdoctor.launch.slurm.client import queue
    from rankdoctor.launch.slurm.client.commands import Slurm, Unanswered

    try:
        jobs = queue.read_jobs(Slurm(), job_id)
    except Unanswered as failure:
        say(f"Slurm's time limit is not known, so the job will not be inspected before it ({failure})")
        return math.inf
    for job in jobs:
        if job.raw_id == int(job_id) and job.request.time_limit:
            return time.monotonic() + job.request.time_limit - job.last.elapsed
    return math.inf
