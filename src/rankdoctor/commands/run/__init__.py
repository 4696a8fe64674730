"""`run`: check, launch, and explain a failure.

This process only waits and forwards signals. The check, the output relays, the watch for a stall and the explainer
each run in a process of their own, and the job continues if any of them fails.
"""

import contextlib
import os
import shutil
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from rankdoctor.commands.execve import NOT_EXECUTABLE, NOT_FOUND, NOT_LAUNCHED, execute, given_environment
from rankdoctor.commands.run.allocation import Allocation, Withdrawn
from rankdoctor.commands.run.decision import RunOptions, decide, only_submits
from rankdoctor.commands.run.explain_output import OutputWatcher
from rankdoctor.commands.run.job import ENDING, Job, end_as, hold_signals
from rankdoctor.commands.run.outcome import LatestReport
from rankdoctor.commands.run.stall import start_watching
from rankdoctor.commands.run.subprocesses import kill_without_waiting, say
from rankdoctor.text.words import Argv, as_typed

_TIME_TO_DRAIN = 2.0
"""The seconds to wait for output after a terminating signal. Otherwise a slow reader is waited for without limit."""


class _Signalled(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def run(command: Argv, options: RunOptions) -> NoReturn:
    """Check and launch a command, and exit as the job exits."""
    streams = _open_streams()
    command = as_typed(command)
    latest = LatestReport(options)
    options = latest.options
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    env, allocation = given_environment(), Allocation()
    caught = [number for number in ENDING if signal.getsignal(number) != signal.SIG_IGN]
    try:
        for number in caught:
            signal.signal(number, _interrupt)
        chosen = _prepare(command, env, allocation, options)
        mask = hold_signals()
    except _Signalled as signalled:
        hold_signals()
        allocation.release(-signalled.number)
        end_as(-signalled.number)
    for number in caught:
        signal.signal(number, signal.SIG_DFL)
    if chosen is None:
        allocation.release(NOT_LAUNCHED)
        end_as(_status_of_refusal(command[0]))
    end_as(_launch(chosen, env, mask, OutputWatcher(streams, options), allocation.release, latest))


def _interrupt(number: int, _: object) -> None:
    hold_signals()
    raise _Signalled(number)


def _open_streams() -> list[int]:
    """Return the output streams that are open. A closed one's descriptor is filled with a file that the job lacks."""
    while (taken := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(taken)
    return [number for number, stream in ((1, sys.stdout), (2, sys.stderr)) if stream is not None]


def _prepare(command: Argv, env: dict[str, str], allocation: Allocation, options: RunOptions) -> Argv | None:
    """Return the command to launch, or None. The variables of an allocation are added to `env`."""
    try:
        from rankdoctor.launch.slurm.split import as_step, split

        parts = split(command, env)
        added = allocation.take(parts.salloc, parts.env) if parts else None
        if not (parts and added):
            return decide(command, {}, options)
        env |= added
        command = parts.command
        chosen = decide(command, added, options)
        return as_step(chosen) if chosen and parts.is_step else chosen
    except Withdrawn as why:
        say(f"the job left the queue before it started: {why}")
        return None
    except Exception as error:
        say(f"the check failed ({type(error).__name__}: {error}); launching unchecked")
        return command


def _status_of_refusal(program: str) -> int:
    """Return the exit status for a job that was not launched. For a missing program it is the shell's."""
    if shutil.which(program):
        return NOT_LAUNCHED
    is_there = os.path.exists(program) if "/" in program else shutil.which(program, os.F_OK)
    return NOT_EXECUTABLE if is_there else NOT_FOUND


def _launch(
    command: Argv,
    env: dict[str, str],
    mask: set[int],
    watcher: OutputWatcher,
    release: Callable[[int], None],
    latest: LatestReport,
) -> int:
    try:
        job = Job(command, env, mask, watcher, is_inspected=latest.options.stall is not None)
    except OSError:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return execute(command, env, say)
    stall_watcher = None
    with contextlib.suppress(Exception):
        stall_watcher = start_watching(job.pid, command, env, watcher, latest.options)
    status = job.wait()
    with contextlib.suppress(Exception):
        if stall_watcher:
            kill_without_waiting(stall_watcher)
        release(status)
        for relay in watcher.relays:
            relay.watch()
            relay.end()
        for relay in watcher.relays:
            job.until(relay.drained, _TIME_TO_DRAIN if job.interrupted or not relay.pid else float("inf"))
        has_failed = status not in (0, -signal.SIGPIPE, 128 + signal.SIGPIPE)
        wants_attempts = not status and latest.options.keep_attempts and not only_submits(command)
        if (has_failed or wants_attempts) and job.started and not job.interrupted:
            watcher.explain(status, job.until)
        if status:
            latest.conclude("cancelled" if job.interrupted else "failed", job.until)
        else:
            latest.conclude("unknown" if only_submits(command) else "succeeded", job.until)
    watcher.dismiss()
    return status
