"""The check before the launch, and what follows from it."""

import contextlib
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from rankdoctor.commands.run.subprocesses import aside, close, dismiss, end_with, is_readable, say
from rankdoctor.text.words import Argv, written

if TYPE_CHECKING:
    from rankdoctor.model.report import Report

_OVERTIME = 3.0
"""For a check that does not keep its own bound, and again for it to end its launchers."""


class Wishes(NamedTuple):
    """What the command line asks of `run`."""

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


def decide(command: Argv, added: Mapping[str, str], wishes: Wishes) -> Argv | None:
    """The command to launch, or None. `added` are the variables of an allocation. Only an error that was found
    stops the launch."""
    reader, writer = os.pipe()
    parent = os.getpid()

    def work() -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _unwind)
        end_with(parent, signal.SIGTERM)
        os.environ.update(added)
        with os.fdopen(writer, "w", closefd=False) as pipe:
            json.dump(_checked(command, wishes), pipe)

    try:
        pid = aside(work, [writer, *wishes.descriptors], "the check")
    except OSError as error:
        say(f"the check could not be started ({error.strerror}); launching unchecked")
        close(reader, writer)
        return command
    os.close(writer)
    answer, deadline = b"", time.monotonic() + wishes.seconds + _OVERTIME
    try:
        while is_readable(reader, deadline - time.monotonic()) and (data := os.read(reader, 1 << 16)):
            answer += data
    finally:
        os.kill(pid, signal.SIGTERM)
        is_readable(reader, _OVERTIME)
        dismiss(pid)
        os.close(reader)
    try:
        chosen: Argv | None = json.loads(answer)
    except ValueError:
        say("the check gave no answer; launching unchecked")
        return command
    return chosen


def _unwind(number: int, _: object) -> None:
    """Once: a second signal must not cut short the ending of the launchers."""
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, lambda *_: None)
    sys.exit(128 + number)


def _checked(command: Argv, wishes: Wishes) -> Argv | None:
    from rankdoctor.commands.check import Options, check
    from rankdoctor.launch.grammar import UsageError
    from rankdoctor.render.progress import Progress

    options = Options(wishes.imports, wishes.deep, seconds=wishes.seconds, ignored=wishes.ignored, strict=wishes.strict)
    options = options._replace(describe=wishes.describe)
    try:
        with Progress() as progress:
            report = check(tuple(command), options, progress.show)
    except UsageError as error:
        say(f"the command could not be checked ({error}); launching unchecked")
        return command
    if wishes.brief and report.verdict == "pass" and all(each.severity == "note" for each in report.findings):
        ranks = (
            f" on {report.ranks} rank{'s' * (report.ranks != 1)}" if report.ranks else ", as far as this host can tell"
        )
        say(f"no fault found{ranks}; launching")
        return command
    with contextlib.suppress(OSError):
        wishes.write(report, None)
    if wishes.fix and report.command:
        say("launching the corrected command" + f": {written(report.command)}" * (not wishes.discreet))
        return list(report.command)
    if report.verdict != "fail":
        return command
    way = (
        "no corrected command was proven"
        if wishes.fix
        else "--fix launches the corrected command" * bool(report.command)
    )
    say("; ".join(filter(None, ["the job was not launched", way, "--ignore RULE launches despite a finding"])))
    return None
