"""Runs Slurm's commands, so that their output does not depend on the user's settings or on the text in a field.

`--json` is not used: it needs a plugin that many sites do not build, and its schema changes with each release.
"""

import contextlib
import math
import os
import re
import secrets
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from rankdoctor.model.slurm_job import Cause, Gap

Row = dict[str, str]

# These variables filter, sort or reformat the output. SLURM_CONF and SLURM_CLUSTERS choose the cluster, and are kept.
_PREFERENCES = ("SQUEUE_", "SACCT_", "SACCTMGR_", "SINFO_", "SCONTROL_")
_FORMATS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "LC_ALL": "C"}
_WITHOUT_PREFERENCES = f"""unset _ $(env | grep -oE '^({"|".join(_PREFERENCES)})[A-Z_]*'); exec env "$@\""""
_ACCOUNTING_COMMANDS = ("sacct", "sacctmgr")
_CAUSES: tuple[tuple[Cause, str], ...] = (
    ("disabled", r"accounting storage is disabled|not running a supported accounting_storage"),
    ("timed-out", r"timed out"),
    ("unreachable", r"unable to contact|connection refused|persistent connection|talking to the database"),
    ("unreachable", r"configuration source|unable to process configuration|zero bytes were transmitted"),
    ("refused", r"permission denied|access denied|invalid user id|authentication"),
    ("not-recorded", r"invalid job id"),
)
_LASTING_CAUSES = ("disabled", "timed-out", "unreachable")
_EMPTY_VALUES = ("(null)", "N/A", "n/a", "None assigned")


class Unanswered(Exception):
    """A command gave no answer."""

    def __init__(self, command: str, cause: Cause, detail: str) -> None:
        super().__init__(f"{command}: {detail}")
        self.command, self.cause, self.detail = command, cause, detail


class Slurm:
    """One short conversation with Slurm. A daemon that fails to answer once is not waited for again."""

    def __init__(self, env: Mapping[str, str] | None = None, timeout: float = 15) -> None:
        self.through: Callable[[list[str]], list[str]] | None = None
        """Builds the command that runs a command where the job is submitted, if that is not in this process's shell."""
        self.patience = math.inf
        """The seconds that all further commands may take together."""
        self.env = dict(os.environ if env is None else env)
        self.timeout = timeout
        self.gaps: list[Gap] = []
        self.separator = f"|{secrets.token_hex(6)}|"
        """Follows each field. No name, path or comment can hold it, as one can hold a newline or `|`."""
        self._failures: dict[str, Unanswered] = {}

    @contextlib.contextmanager
    def learning(self, subject: str) -> Iterator[None]:
        """Leave the block if a command in it gives no answer, and record that `subject` could not be learnt."""
        try:
            yield
        except Unanswered as failure:
            self.gaps.append(Gap(subject, failure.command, failure.cause, failure.detail))

    def ask(self, command: str, *arguments: str) -> str:
        """Return a command's output, or raise Unanswered."""
        status, output, complaint = self._run(command, [command, *arguments])
        cause = _cause_of(complaint)
        # `scontrol write batch_script` and some failures of `sacct` exit with 0.
        if status or (cause and not output):
            last_line = complaint.rpartition("\n")[2]
            raise self._failure(command, cause or "failed", last_line or f"it exited with status {status}")
        return output

    def attempt(self, name: str, words: Sequence[str]) -> tuple[int, str]:
        """Return the status and the messages of a command that Slurm may reject, or raise Unanswered."""
        status, _, said = self._run(name, list(words))
        if status and (cause := _cause_of(said)) in _LASTING_CAUSES:
            raise self._failure(name, cause, said.rpartition("\n")[2])
        if status < 0 or status in (126, 127) or (status and (not said or re.search("munge|authenticat", said, re.I))):
            raise Unanswered(name, "failed", said.rpartition("\n")[2] or f"it exited with status {status}")
        return status, said

    def table(self, command: str, fields: Sequence[str], *arguments: str) -> list[Row]:
        """Return the rows of `squeue`, `sinfo` or `sacct`. The first field must be one that never holds a newline."""
        if command == "sacct":
            layout = ["--parsable", f"--delimiter={self.separator}", f"--format={','.join(fields)}"]
        else:
            layout = ["--Format=" + ",".join(f"{field}:0{self.separator}" for field in fields)]
        *cells, rest = self.ask(command, "--noheader", *layout, *arguments).split(self.separator)
        # A site's wrapper may ignore the format. Its rows, which start with a job id, must not pass for "no such job".
        if len(cells) % len(fields) or re.search(r"(?m)^ *\d", rest):
            raise Unanswered(command, "failed", "its output does not have the fields that were asked for")
        rows = []
        for start in range(0, len(cells), len(fields)):
            values = cells[start : start + len(fields)]
            # Before it come the last row's newline, and perhaps a banner from a site's wrapper.
            values[0] = values[0].rpartition("\n")[2]
            rows.append({field: present(value) for field, value in zip(fields, values, strict=True)})
        return rows

    def _failure(self, command: str, cause: Cause, detail: str) -> Unanswered:
        """Return the failure, and remember it if the daemon would fail again."""
        failure = Unanswered(command, cause, detail)
        if cause in _LASTING_CAUSES:
            self._failures[_daemon_of(command)] = failure
        return failure

    def _run(self, command: str, words: list[str]) -> tuple[int, str, str]:
        """Return a command's status, output and errors."""
        if _daemon_of(command) in self._failures:
            raise self._failures[_daemon_of(command)]
        if (seconds := min(self.timeout, self.patience)) <= 0:
            raise Unanswered(command, "timed-out", "the time for asking Slurm ran out")
        env = {name: value for name, value in self.env.items() if not name.startswith(_PREFERENCES)} | _FORMATS
        if self.through:
            words = self.through(
                ["/bin/sh", "-c", _WITHOUT_PREFERENCES, "sh", *map("=".join, _FORMATS.items()), *words]
            )
        start = time.monotonic()
        try:
            child = subprocess.Popen(
                words,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise Unanswered(command, "not-installed", "it is not on the PATH") from None
        except OSError as error:
            raise Unanswered(command, "failed", str(error.strerror)) from None
        with child:
            try:
                output, errors = child.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                raise self._failure(command, "timed-out", f"it gave no answer in {round(seconds, 1):g} s") from None
            finally:
                self.patience -= time.monotonic() - start
                if child.returncode is None:
                    os.killpg(child.pid, signal.SIGKILL)
        return child.returncode, os.fsdecode(output), errors.decode(errors="replace").strip()


def _daemon_of(command: str) -> str:
    return "slurmdbd" if command in _ACCOUNTING_COMMANDS else "slurmctld"


def _cause_of(complaint: str) -> Cause | None:
    return next((cause for cause, pattern in _CAUSES if re.search(pattern, complaint, re.I)), None)


def present(value: str) -> str:
    """Return a field's value, or the empty string for Slurm's ways of writing that there is none."""
    return "" if value in _EMPTY_VALUES else value
