"""Runs the launches of one check, which share a deadline and at most one allocation."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from msgspec.structs import replace

from rankdoctor.collect.live.children import Child
from rankdoctor.collect.live.inbox import Inbox
from rankdoctor.collect.live.messages import LauncherEnvAnswer, LauncherEnvRequest
from rankdoctor.collect.live.payload import probe_command
from rankdoctor.launch.launcher import Allocation, Grant, Launcher, Path, probe_launch
from rankdoctor.launch.shell.script import STANDARD_INPUT
from rankdoctor.launch.slurm.submission import Submission
from rankdoctor.launch.slurm.values import SHOW_CONFIG
from rankdoctor.model.admission import Admission
from rankdoctor.model.launcher_env import LauncherEnv, Note
from rankdoctor.model.slurm_job import Gap
from rankdoctor.model.views import CommandResult
from rankdoctor.probe.frames import SH_SAY
from rankdoctor.redact.detect.withholding import Placeholders
from rankdoctor.text.words import Argv, ShellText, replayed

if TYPE_CHECKING:
    from rankdoctor.launch.slurm.client.admission import Admissions

T = TypeVar("T")
R = TypeVar("R")

_FAN_OUT = 32
_SCHEDULER_SECONDS = 20.0
_SHOW_CONFIG = " ".join(SHOW_CONFIG)
NOOP = ["/bin/sh", "-c", "true"]
"""A command that does nothing. It cannot be `:`, which an MPI launcher takes for the start of another program."""
_NEXT_WORD = "@rankdoctor-next-word@"
_END_OF_FIELD = "@rankdoctor-end-of-field@"
_SEND_WORDS = ["/bin/sh", "-c", f'{SH_SAY}{{ command -p cat; printf "%s\\0" ""; }} | say words']
_GRACE = 3.0
"""The seconds that a launcher gets to exit once every rank has answered. Open MPI 4 can hang at that point."""


class NoAllocation(Exception):
    def __init__(self, ran: CommandResult) -> None:
        self.ran = ran


class _Held(NamedTuple):
    command: Argv
    grant: Grant
    holder: Child
    cancel: Argv


class Session:
    """Runs commands at points in a launch line. It is the `EnvResolver` with which that line is read."""

    def __init__(self, seconds: float, submit: bool, queue_seconds: float, progress: Callable[[str], None]) -> None:
        self.submit = submit
        self.grants: dict[Launcher, Grant] = {}
        self.progress = progress
        self.meanwhile: Callable[[], object] = lambda: None
        """Work to get done while a command runs."""
        self._seconds, self._queue_seconds = seconds, queue_seconds
        # Some time is reserved for ending children and printing the report.
        self._deadline = time.monotonic() + seconds - min(2.0, seconds / 4)
        self._hung: dict[Path, CommandResult] = {}
        self._held: _Held | None = None
        self._refused: dict[tuple[str, ...], CommandResult] = {}
        self._configurations: dict[tuple[str, ...], dict[str, str]] = {}
        """Slurm's answer to `scontrol show config`, or none, by the logins on the way. It is asked for only once."""
        self._admissions: dict[tuple[str, ...], Admissions] = {}

    @property
    def left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def share(self, path: Path) -> float:
        """Return the seconds that one launch may take. Behind ssh, half is kept for finding the unresponsive host."""
        return self.left * (0.5 if any(step.launcher.logins() for step in path) else 0.9)

    def close(self) -> None:
        if self._held:
            held, self._held = self._held, None
            held.holder.close()
            # A holder that waits for an unresponsive node has to be killed, and then does not release the job.
            if not held.holder.succeeded:
                self.run(held.cancel, 10)

    def run(
        self,
        argv: Argv,
        seconds: float,
        done: Callable[[Inbox], bool] = lambda _: False,
        hang_pattern: Sequence[str] = (),
    ) -> tuple[CommandResult, Inbox]:
        """Run a command on this host. It counts as successful once `done` is true, however it then exits.

        The wait ends early if its output matches a pattern in `hang_pattern`.
        """
        inbox, start = Inbox(), time.monotonic()
        if seconds <= 0:
            return CommandResult(None), inbox
        try:
            child = Child(argv, inbox.take)
        except OSError as error:
            return CommandResult(127, f"{argv[0]}: {error.strerror}"), inbox
        with child:
            self.meanwhile()
            status = child.wait(
                seconds,
                lambda: done(inbox) or not self._deadline or any(re.search(p, inbox.said) for p in hang_pattern),
            )
            if status is None and done(inbox):
                child.wait(min(_GRACE, self.left))
            ran = CommandResult(0 if done(inbox) else status, inbox.said, time.monotonic() - start)
        return ran, inbox

    def each(self, function: Callable[[T], R], items: list[T]) -> list[R]:
        """Map a function that runs commands over many items at once."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_FAN_OUT) as pool:
            try:
                return list(pool.map(function, items))
            except BaseException:
                # A signal reaches this thread alone. With no time left, the others end their children.
                self._deadline = 0
                raise

    def launch(
        self, path: Path, inner: Callable[[float], Argv], done: Callable[[Inbox], bool] = lambda _: False
    ) -> tuple[CommandResult, Inbox]:
        """Run `inner(seconds)` at the end of `path`. Raises NoAllocation."""
        if any(step.launcher.unprobeable_reason for step in path):
            return CommandResult(0), Inbox()
        if hung := next((ran for start, ran in self._hung.items() if path[: len(start)] == start), None):
            return hung, Inbox()
        self._allocate(path)
        seconds = self.share(path)
        hang_pattern = [launcher.hang_pattern for launcher, _ in path if launcher.hang_pattern]
        ran, inbox = self.run(probe_launch(path, inner(seconds)), seconds, done, hang_pattern)
        if ran.status is None and not inbox.messages:
            self._hung[path] = ran
        return ran, inbox

    def launcher_env(self, path: Path, word: str, files: Sequence[str], queries: Sequence[Argv]) -> LauncherEnv | None:
        known = self._configurations.get(_logins(path)) if SHOW_CONFIG in queries else None
        asked = [query for query in queries if known is None or query != SHOW_CONFIG]
        request = LauncherEnvRequest(word=word, files=files, queries=asked)
        try:
            _, inbox = self.launch(
                path,
                lambda seconds: probe_command(request, seconds, [], ["launcher_env"], travels(path)),
            )
        except NoAllocation:
            return None
        answers = (each for each in inbox.messages if isinstance(each, LauncherEnvAnswer))
        answer = min(answers, key=lambda each: each.host, default=None)
        if answer is None:
            return None
        outputs = {name: text for name, text in answer.value.outputs.items() if name != " ".join(STANDARD_INPUT)}
        # The probe has no input, and the command would have rankdoctor's.
        if STANDARD_INPUT in queries and not path and os.path.isfile("/dev/stdin"):
            outputs[" ".join(STANDARD_INPUT)] = os.path.realpath("/dev/stdin")
        if SHOW_CONFIG in asked:
            self._configurations[_logins(path)] = {name: outputs[name] for name in outputs if name == _SHOW_CONFIG}
        return replace(answer.value, outputs=outputs | (known or {}))

    def admission(self, path: Path, submission: Submission) -> Admission:
        from rankdoctor.launch.slurm.client.admission import Admissions
        from rankdoctor.launch.slurm.client.cluster import parse_configuration
        from rankdoctor.launch.slurm.client.commands import Slurm

        if _logins(path) not in self._configurations:
            self.launcher_env(path, submission.program, (), [SHOW_CONFIG])
        if not (settings := parse_configuration(self._configurations.get(_logins(path), {}).get(_SHOW_CONFIG, ""))):
            return Admission(
                gaps=(Gap("whether Slurm can grant the request", "scontrol", "failed", "it gave no answer"),)
            )
        if (logins := _logins(path)) not in self._admissions:
            slurm = Slurm()
            slurm.patience = min(_SCHEDULER_SECONDS, self.left / 3)
            self._admissions[logins] = Admissions(slurm, settings, submission.user)
        return self._admissions[logins].ask(submission, partial(probe_launch, path) if path else None)

    def expand(self, path: Path, words: Argv) -> list[Argv] | None:
        """Expand words by having the shell print them into a pipe. As arguments, their values would show in `ps`."""
        placeholders = Placeholders()
        marked = [each for word in words for each in (_NEXT_WORD, ShellText(placeholders.hide(replayed([word]))))]
        printing = ["printf", f"%s{_END_OF_FIELD}", *marked, ShellText("|"), *_SEND_WORDS, ShellText("&& exit")]
        try:
            notes = self.launch(path, lambda _: printing)[1].notes
        except NoAllocation:
            return None
        answer = min((note for note in notes if note.kind == "words"), key=lambda note: note.host, default=None)
        if answer is None or not answer.subject:
            return None
        printed = placeholders.restore(answer.subject).split(_NEXT_WORD + _END_OF_FIELD)[1:]
        return [fields.split(_END_OF_FIELD)[:-1] for fields in printed]

    def notes(self, path: Path) -> list[Note]:
        try:
            return self.launch(path, lambda _: NOOP)[1].notes
        except NoAllocation:
            return []

    def _allocate(self, path: Path) -> None:
        """Get the allocation that each launcher in `path` needs, or raise NoAllocation."""
        for at, (launcher, _) in enumerate(path):
            if (wanted := launcher.allocation(math.ceil(self._seconds / 60) + 1)) is None:
                continue
            if refused := self._refused.get(tuple(wanted.hold)):
                raise NoAllocation(refused)
            if self._held is None or self._held.command != wanted.hold:
                self.close()
                with self._off_the_clock():
                    self._hold(path[:at], wanted)
            assert self._held is not None
            self.grants[launcher] = self._held.grant

    def _hold(self, path: Path, wanted: Allocation) -> None:
        """Request an allocation, wait for it, and keep its holder running."""
        inbox, start = Inbox(), time.monotonic()
        self.progress("waiting for an allocation")
        child = Child(probe_launch(path, wanted.hold), inbox.take, holds_input=True)
        status = granted = None

        def is_granted() -> bool:
            if queued := re.search(wanted.queued, inbox.said):
                why = "".join(f": {each}" for each in re.findall(wanted.waiting, inbox.said)[-1:])
                self.progress(f"waiting for job {queued[1]} to start{why}")
            return bool(re.search(wanted.granted, inbox.said))

        try:
            status = child.wait(self._queue_seconds, is_granted)
            granted = re.search(wanted.granted, inbox.said) if status is None else None
        finally:
            if granted is None:
                if queued := re.search(wanted.queued, inbox.said):
                    self.run(probe_launch(path, [*wanted.cancel, queued[1]]), 10)
                child.close()
        if granted is None:
            self._refused[tuple(wanted.hold)] = ran = CommandResult(status, inbox.said, time.monotonic() - start)
            raise NoAllocation(ran)
        reported = (note.subject for note in inbox.notes if note.kind == "granted")
        grant = Grant(granted[1], next(reported, "".join(granted.groups()[1:])))
        self._held = _Held(wanted.hold, grant, child, probe_launch(path, [*wanted.cancel, grant.job]))
        self.progress(f"looking at what the ranks see, in job {granted[1]}")

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """Leave the time spent in this block, such as a wait in the queue, out of the deadline."""
        start = time.monotonic()
        try:
            yield
        finally:
            self._deadline += time.monotonic() - start


def travels(path: Path) -> bool:
    """Tell whether the probe may run where rankdoctor's own files cannot be read."""
    return any(step.launcher.is_remote for step in path)


def _logins(path: Path) -> tuple[str, ...]:
    return tuple(login.host for launcher, _ in path for login in launcher.logins())


def nonce() -> str:
    return os.urandom(6).hex()
