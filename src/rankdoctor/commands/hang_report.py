"""Turns a diagnosed sample into a report. `inspect` uses it for a running job, and `explain` for dump files."""

import linecache
import os
from collections.abc import Collection, Iterator
from contextlib import suppress

from rankdoctor.analysis.hang.diagnosis import Diagnosis, StackGroup
from rankdoctor.analysis.hang.findings import SampledJob
from rankdoctor.engine.judge import judge_existing_job, most_severe_first
from rankdoctor.model.live import Frame, JobSample
from rankdoctor.model.report import RankGroup, Report, StackFrame, Unchecked, verdict_of
from rankdoctor.probe.live.patience import within
from rankdoctor.redact.detect.arguments import unusual_strings
from rankdoctor.redact.detect.credentials import without
from rankdoctor.text.wording import brief

_SECONDS_FOR_SOURCES = 1
_LARGEST_SOURCE = 4 << 20


def report_sample(job: SampledJob, ignored: Collection[str], strict: bool) -> Report:
    """Return the findings, the stack groups, and the hosts and ranks that were and were not examined."""
    judgement = judge_existing_job("sample", job, ignored)
    order = {cause.title: at for at, cause in enumerate(job.diagnosis.causes)}
    findings = most_severe_first(sorted(judgement.findings, key=lambda finding: order.get(finding.title, len(order))))
    explained = next((finding.rule for finding in findings if finding.title in order), None)
    unchecked = judgement.unchecked + list(_list_unexamined(job.sample, job.diagnosis))
    return Report(
        verdict=verdict_of(findings, unchecked, strict),
        findings=findings,
        unchecked=unchecked,
        hosts=tuple(host.name for host in job.sample.hosts if host.name),
        ranks=sum(1 for _ in job.sample.ranks()),
        stacks=_describe_groups(job, explained),
    )


def _list_unexamined(sample: JobSample, diagnosis: Diagnosis) -> Iterator[Unchecked]:
    by_reason: dict[str, list[str]] = {}
    for host in sample.silent:
        by_reason.setdefault(host.reason, []).append(host.name)
    for reason, hosts in by_reason.items():
        yield Unchecked("the job's processes", reason, tuple(hosts), required=True)
    for sentence in diagnosis.unexamined[len(sample.silent) :]:
        yield Unchecked("every rank", sentence, required=True)


def _describe_groups(job: SampledJob, rule: str | None) -> tuple[RankGroup, ...]:
    groups = job.diagnosis.groups
    code: dict[Frame, str] = {}
    # The job may hang because a file server is down, and its source may be on that server.
    with suppress(TimeoutError):
        within(_SECONDS_FOR_SOURCES, lambda: _read_code(job.sample, groups, code))
    has_several_launches = len({group.world for group in groups}) > 1
    return tuple(
        RankGroup(
            ranks=group.ranks,
            hosts=group.hosts,
            state=group.state,
            frames=tuple(map(_describe_frame, group.frames)),
            location=_describe_frame(group.location) if group.location else None,
            code=code.get(group.location) if group.location else None,
            activity=group.doing,
            at_fault=group.at_fault,
            launch=group.world if has_several_launches else None,
            rule=rule,
        )
        for group in groups
    )


def _describe_frame(frame: Frame) -> StackFrame:
    return StackFrame(frame.function, frame.path or frame.library, frame.line)


def _read_code(sample: JobSample, groups: Collection[StackGroup], code: dict[Frame, str]) -> None:
    """Add the text of each group's line to `code`, if this host has a Python file that is older than the job."""
    started = min((process.started or 0 for _, process, _ in sample.ranks()), default=0)
    for frame in {group.location for group in groups if group.location}:
        if not (frame.path and frame.line and frame.path.startswith("/") and frame.path.endswith(".py")):
            continue
        with suppress(OSError):
            status = os.stat(frame.path)
            if status.st_mtime <= started and 0 < status.st_size <= _LARGEST_SOURCE:
                text = linecache.getline(frame.path, frame.line).strip()
                code[frame] = brief(without(text, unusual_strings(text)), 200)
