"""Puts the diagnoses of several jobs, and of each job's attempts, into one report."""

from collections import defaultdict
from collections.abc import Iterable
from typing import get_args

from msgspec.structs import replace

from rankdoctor.logs.findings import Diagnosis
from rankdoctor.logs.timeline import Job
from rankdoctor.model.report import Attempt, Evidence, Finding, Severity
from rankdoctor.text.wording import listed, plural

DiagnosedJob = tuple[Job, Diagnosis]

_GRAVITY = ("failed", "cancelled", "unknown", "succeeded")
_MAX_FINDINGS, _MAX_NAMED = 20, 5


def gravest_first(jobs: Iterable[DiagnosedJob]) -> list[DiagnosedJob]:
    return sorted(jobs, key=lambda each: _GRAVITY.index(each[1].outcome))


def list_findings(jobs: list[DiagnosedJob]) -> list[Finding]:
    """Return the jobs' findings. Of those that several jobs share, the first job's stands for all."""
    if len(jobs) == 1:
        return jobs[0][1].findings
    alike: dict[object, list[tuple[Job, Finding]]] = defaultdict(list)
    for job, diagnosis in jobs:
        for finding in diagnosis.findings:
            alike[finding.rule, finding.title, finding.severity].append((job, finding))
    findings = []
    for same in alike.values():
        names, first = [_name(job) for job, _ in same], same[0][1]
        remark = Evidence(f"in {plural(len(names), 'job')} {listed(names, _MAX_NAMED)}")
        findings.append(replace(first, evidence=(*first.evidence, remark)))
    return sorted(findings, key=lambda each: get_args(Severity).index(each.severity))[:_MAX_FINDINGS]


def list_attempts(jobs: list[DiagnosedJob]) -> tuple[Attempt, ...]:
    """Return every attempt, job by job in the order of reading, and oldest first within a job."""
    attempts = []
    for job, diagnosis in sorted(jobs, key=lambda each: each[0].start):
        last = Attempt(diagnosis.outcome, diagnosis.title, job.start.path, job.start.number)
        for attempt in (*job.earlier, last):
            attempts.append(replace(attempt, title=f"job {_name(job)}: {attempt.title}") if len(jobs) > 1 else attempt)
    return tuple(attempts)


def _name(job: Job) -> str:
    return job.id or "without an id"
