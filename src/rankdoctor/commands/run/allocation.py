"""Holds the one allocation that the check and the job share."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping

from rankdoctor.commands.run.subprocesses import say, signal_on_parent_exit
from rankdoctor.text.words import Argv

# The allocation lasts until this reads the job's status, which Slurm records, or finds that rankdoctor has gone.
_HOLD = [
    "/bin/sh",
    "-c",
    'printf "\\nrankdoctor holds\\n"; cat /proc/$$/environ; printf "\\0\\n"; read s; exit ${s:-1}',
]
_HELD = re.compile(rb"\nrankdoctor holds\n(.*)\0\0\n", re.S)
_QUEUED = re.compile(rb"job allocation (\d+)")
_TIME_TO_RELEASE = 10.0


class Withdrawn(Exception):
    """The request left the queue without being granted; the message is what Slurm said."""


class Allocation:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._held = False

    def take(self, salloc: Argv, env: Mapping[str, str]) -> dict[str, str] | None:
        """Wait in the queue as the job would have, and return the allocation's variables. Raises Withdrawn.

        Return None if the request was rejected. The job's own launcher then asks, and shows Slurm's answer.
        """
        parent = os.getpid()
        try:
            self._process = process = subprocess.Popen(
                [*salloc, *_HOLD],
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=lambda: signal_on_parent_exit(parent, signal.SIGHUP),
            )
        except (OSError, subprocess.SubprocessError):
            return None
        assert process.stdout is not None
        output, queued = b"", None
        while not (held := _HELD.search(output)):
            if not (data := os.read(process.stdout.fileno(), 1 << 16)):
                process.wait()
                if queued:
                    raise Withdrawn(os.fsdecode(output.strip().rpartition(b"\n")[2]))
                return None
            output += data
            if not queued and (queued := _QUEUED.search(output)) and b"Pending" in output:
                say(f"job {queued[1].decode()} is waiting in the queue; it is checked when it starts")
        self._held = True
        entries = (os.fsdecode(each).partition("=") for each in held[1].split(b"\0"))
        return {
            name: value for name, _, value in entries if name.startswith(("SLURM_", "SRUN_")) or env.get(name) != value
        }

    def release(self, status: int) -> None:
        if self._process is None:
            return
        process, self._process = self._process, None
        if not self._held:
            process.send_signal(signal.SIGHUP)
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            process.communicate(b"%d\n" % (status if status >= 0 else 128 - status), _TIME_TO_RELEASE)
