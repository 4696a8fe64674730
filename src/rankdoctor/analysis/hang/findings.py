"""What a rule about a running job is given, and how a cause becomes a finding."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rankdoctor.analysis.hang.diagnosis import Cause, CauseKind, Diagnosis
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.live import JobSample
from rankdoctor.model.report import Category, Finding, Fix, Location


class SampledJob(NamedTuple):
    sample: JobSample
    diagnosis: Diagnosis
    last_output: Mapping[Cause, str] = {}
    """For each cause, a sentence that quotes the last line which its rank, or else the job, wrote."""


def report_causes(job: SampledJob, kind: CauseKind, category: Category) -> Iterator[Finding]:
    """Yield a finding for each of the job's causes of one kind."""
    for cause in job.diagnosis.causes:
        if cause.kind != kind:
            continue
        evidence = list(cause.evidence)
        if cause in job.last_output:
            evidence.append(job.last_output[cause])
        place = cause.location
        yield build_finding(
            category,
            cause.severity,
            cause.title,
            evidence,
            [Fix(cause.advice)] if cause.advice else [],
            subject=place.function if place else None,
            at=Location(place.path, place.line, 1) if place and place.path and place.line else None,
            confidence=cause.confidence,
            retry=None,
            hosts=cause.hosts,
            ranks=cause.ranks,
        )
