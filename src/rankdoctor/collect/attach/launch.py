"""Runs one launch of the probe, by `srun`, by `ssh` or directly, and sorts its answers by host."""

import contextlib
import threading
import time
from collections.abc import Callable

from rankdoctor.collect.attach import request
from rankdoctor.collect.live.children import Child
from rankdoctor.collect.live.inbox import Inbox
from rankdoctor.collect.live.messages import Answer, Hello, Message, PySpyWanted
from rankdoctor.probe import Json
from rankdoctor.text.words import Argv

TIME_TO_CONNECT = 10.0
"""A host that has not found the job's processes by then counts as silent."""
_TIME_TO_EXIT = 1.0


class _FedChild(Child):
    """A child whose input can be given py-spy, at most once and without blocking the reading of its output."""

    def __init__(self, argv: Argv, on_line: Callable[[bytes], None]) -> None:
        super().__init__(argv, on_line, holds_input=True)
        self._input, self._process.stdin = self._process.stdin, None

    def feed(self, data: bytes) -> None:
        pipe, self._input = self._input, None
        if pipe is None:
            return

        def write() -> None:
            with contextlib.suppress(OSError), pipe:
                pipe.write(data)

        threading.Thread(target=write, daemon=True).start()


class Launch:
    def __init__(self, argv: Argv, hosts: list[str], on_logins: Callable[[list[Json]], None] | None = None) -> None:
        self._argv, self._hosts, self._on_logins = argv, hosts, on_logins
        self._inbox = Inbox()
        self._started = time.monotonic()
        self.asked_for_py_spy = False
        self._found: set[str] = set()
        self._finished: set[str] = set()
        self.logins: list[Json] = []
        self.samples: dict[str, Json] = {}
        self.problems: dict[str, str] = {}
        """Why a host gave no sample."""
        self.unreached: list[str] = []
        """The hosts on which the probe did not run to its end, and might in another launch."""

    def run(self, seconds: float, cancelled: threading.Event) -> "Launch":
        """Wait until every host has answered or has had its time. Nothing of the launch is left afterwards."""
        self._started = time.monotonic()
        try:
            child = _FedChild(self._argv, self._take)
        except OSError as error:
            self.problems = dict.fromkeys(self._hosts, f"`{self._argv[0]}` could not be started: {error.strerror}")
            return self

        def is_over() -> bool:
            if self.asked_for_py_spy:
                child.feed(request.py_spy().image)
            is_late = time.monotonic() - self._started > TIME_TO_CONNECT
            awaited = self._found if is_late else self._hosts
            return cancelled.is_set() or self._finished.issuperset(awaited)

        with child:
            status = child.wait(TIME_TO_CONNECT + seconds + request.TIME_TO_FINISH, is_over)
            child.feed(b"")
            self.unreached = [host for host in self._hosts if host not in self._finished]
            if not self.unreached:
                child.wait(_TIME_TO_EXIT)
            said, waited = self._inbox.said.splitlines(), time.monotonic() - self._started
        for host in self.unreached:
            self.problems[host] = self._explain_silence(host, status, said, waited)
        return self

    def _explain_silence(self, host: str, status: int | None, said: list[str], waited: float) -> str:
        if status is None:
            return f"no answer in {waited:.0f} s"
        lines = [line for line in said if host in line] or said
        return "; ".join(dict.fromkeys(lines[-2:])) or f"the probe's launch ended with status {status}"

    def _take(self, line: bytes) -> None:
        self._inbox.take(line)
        while self._inbox.messages:
            self._read(self._inbox.messages.pop(0))

    def _read(self, message: Message) -> None:
        if isinstance(message, PySpyWanted):
            self.asked_for_py_spy = True
        elif isinstance(message, Hello) and not message.key:
            host = self._host_name(message, message.env.get("SLURMD_NODENAME"))
            self.problems[host] = "it has no Python 3.6 or later for the probe"
            self._finished.add(host)
        elif isinstance(message, Answer):
            self._read_answer(message)

    def _read_answer(self, answer: Answer) -> None:
        value = answer.value or {}
        host = self._host_name(answer, value.get("node"))
        if value.get("kind") == "found":
            self._found.add(host)
            self.logins += value["logins"]
            if self._on_logins:
                self._on_logins(value["logins"])
            return
        self._finished.add(host)
        if answer.error is not None:
            self.problems[host] = answer.error
        elif value.get("kind") == "sample":
            self.samples[host] = value

    def _host_name(self, message: Message, slurm_name: str | None) -> str:
        """Return the name by which this launch knows the sender, which may differ from its host name."""
        if len(self._hosts) == 1:
            return self._hosts[0]
        return slurm_name or message.host
