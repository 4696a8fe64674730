"""Finds and explains the logs of an ended job's last attempt."""

import mmap
import os
import re
from collections.abc import Collection, Sequence

from rankdoctor.commands.explain import Explainer
from rankdoctor.launch.slurm.client.logs import find_logs
from rankdoctor.model.report import Unchecked
from rankdoctor.model.slurm_job import JobFacts, LogFile, SlurmJob
from rankdoctor.text.wording import listed

_BLOCK = 1 << 20
_END_OF_ATTEMPT = re.compile(
    rb"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+ DUE TO (?:JOB REQUEUE|PREEMPTION|NODE FAILURE).*\n"
)


def read_logs(facts: JobFacts, jobs: Sequence[SlurmJob], ignored: Collection[str]) -> Explainer:
    """Read the logs of one job, or of a heterogeneous job's components. What is missing is in `unreadable`."""
    explainer = Explainer(ignored)
    logs = {log.path: (job, log) for job in jobs for log in find_logs(facts, job) if job.last.number in log.attempts}
    for job, log in logs.values():
        if log.exists:
            _read(explainer, job, log)
    if missing := [path for path, (_, log) in logs.items() if not log.exists]:
        explainer.unreadable.append(Unchecked(f"the output in {listed(missing, 3)}", "it does not exist on this host"))
    return explainer


def _read(explainer: Explainer, job: SlurmJob, log: LogFile) -> None:
    try:
        if not os.path.isfile(log.path) or not os.path.getsize(log.path):
            return
        if job.last.number == 0:
            explainer.read([log.path])
            return
        with open(log.path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
            start = _find_last_attempt(text, job)
            for at in range(0, start, _BLOCK):
                # Blank lines stand in for the earlier attempts, so that line numbers stay right.
                explainer.feed(log.path, b"\n" * text[at : min(at + _BLOCK, start)].count(b"\n"))
            for at in range(start, len(text), _BLOCK):
                explainer.feed(log.path, text[at : at + _BLOCK])
    except OSError as error:
        explainer.unreadable.append(Unchecked(log.path, error.strerror or str(error), required=True))


def _find_last_attempt(text: mmap.mmap, job: SlurmJob) -> int:
    """Return the offset at which the last attempt's output starts, in a log to which each attempt may have appended."""
    ends = [found.end() for found in _END_OF_ATTEMPT.finditer(text)]
    if job.last.state in ("PREEMPTED", "NODE_FAIL"):
        ends = ends[:-1]
    return ends[-1] if ends else 0
