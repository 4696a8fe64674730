"""Runs the check before a launch, and decides what to launch."""

import contextlib
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from rankdoctor.commands.run.subprocesses import (
    close,
    fork_worker,
    is_readable,
    kill_without_waiting,
    say,
    signal_on_parent_exit,
)
from rankdoctor.text.wording import counted
from rankdoctor.text.words import Argv, written

if TYPE_CHECKING:
    from rankdoctor.model.report import Attempt, Report

_OVERTIME = 3.0
"""The extra seconds that a check gets beyond its time limit, and again to end its launchers."""


class RunOptions(NamedTuple):
    """The options of `run`."""

    write: Callable[["Report", Mapping[str, str] | None], None]
    descriptors: tuple[int, ...] = ()
    """The open files that `write` needs."""
    brief: bool = True
    """A check with nothing to report takes one line."""
    discreet: bool = False
    """Only the report, which masks names and credentials, may show a command."""
    describe: bool = False
    fix: bool = False
    imports: tuple[str, ...] = ()
    deep: bool = False
    seconds: float = 120
    ignored: Collection[str] = ()
    strict: bool = False
    stall: float | None = None
    """The seconds of silence after which the job is inspected."""
    write_to_log: Callable[["Report"], None] | None = None
    """Writes a report as text on standard error, if `write` goes elsewhere."""
    updates_outcome: bool = False
    """`write` replaces a file that shows `outcome`."""
    keep_attempts: Callable[[tuple["Attempt", ...]], None] | None = None
    """Adds the runs that the output shows to that file's report, which is written when the job has ended."""


def only_submits(command: Argv) -> bool:
    """Tell whether the command leaves the job to the scheduler, so that its output and status are not the job's."""
    return os.path.basename(command[0]) in ("sbatch", "qsub", "bsub")


def decide(command: Argv, added: Mapping[str, str], run_options: RunOptions) -> Argv | None:
    """Check a command, and return the command to launch or None. Only an error that was found stops the launch.

    `added` holds the variables of an allocation.
    """
    reader, writer = os.pipe()
    parent = os.getpid()

    def work() -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _exit_once)
        signal_on_parent_exit(parent, signal.SIGTERM)
        os.environ.update(added)
        with os.fdopen(writer, "w", closefd=False) as pipe:
            json.dump(_check_and_choose(command, run_options), pipe)

    try:
        pid = fork_worker(work, [writer, *run_options.descriptors], "the check")
    except OSError as error:
        say(f"the check could not be started ({error.strerror}); launching unchecked")
        close(reader, writer)
        return command
    os.close(writer)
    answer, deadline = b"", time.monotonic() + run_options.seconds + _OVERTIME
    try:
        while is_readable(reader, deadline - time.monotonic()) and (data := os.read(reader, 1 << 16)):
            answer += data
    finally:
        os.kill(pid, signal.SIGTERM)
        is_readable(reader, _OVERTIME)
        kill_without_waiting(pid)
        os.close(reader)
    try:
        chosen: Argv | None = json.loads(answer)
    except ValueError:
        say("the check gave no answer; launching unchecked")
        return command
    return chosen


def _exit_once(number: int, _: object) -> None:
    """Exit on a signal, and ignore further ones so that they cannot interrupt the ending of the launchers."""
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, lambda *_: None)
    sys.exit(128 + number)


def _check_and_choose(command: Argv, run_options: RunOptions) -> Argv | None:
    from msgspec.structs import replace

    from rankdoctor.commands.check import Options, check
    from rankdoctor.launch.grammar import UsageError
    from rankdoctor.render.progress import Progress

    options = Options(
        run_options.imports,
        run_options.deep,
        seconds=run_options.seconds,
        ignored=run_options.ignored,
        strict=run_options.strict,
    )
    options = options._replace(describe=run_options.describe)
    try:
        with Progress() as progress:
            report = check(tuple(command), options, progress.show)
    except UsageError as error:
        say(f"the command could not be checked ({error}); launching unchecked")
        return command
    if run_options.brief and report.verdict == "pass" and all(each.severity == "note" for each in report.findings):
        ranks = f" on {counted(report.ranks, 'rank')}" if report.ranks else ", as far as this host can tell"
        say(f"no fault found{ranks}; launching")
        return command
    if report.verdict != "fail" or (run_options.fix and report.command):
        report = replace(report, outcome="pending")
    with contextlib.suppress(OSError):
        run_options.write(report, None)
    if run_options.fix and report.command:
        shown = "" if run_options.discreet else f": {written(report.command)}"
        say(f"launching the corrected command{shown}")
        return list(report.command)
    if report.verdict != "fail":
        return command
    clauses = ["the job was not launched"]
    if run_options.fix:
        clauses.append("no corrected command was proven")
    elif report.command:
        clauses.append("--fix launches the corrected command")
    say("; ".join([*clauses, "--ignore RULE launches despite a finding"]))
    return None
