"""Judges the real environment and libraries of a running job's ranks with the rules of `check`."""

import re
from collections.abc import Collection
from functools import partial

from msgspec.structs import replace

from rankdoctor.analysis.hang.findings import SampledJob
from rankdoctor.collect.attach.collector import collect_launches
from rankdoctor.engine.context import JobContext, Shell
from rankdoctor.engine.discovery import rule_ids
from rankdoctor.engine.judge import most_severe_first
from rankdoctor.engine.loop import ask_and_judge
from rankdoctor.launch.job import Job
from rankdoctor.model.own_faults import own_faults
from rankdoctor.model.report import Evidence, Finding, Report

_RULES = {"duplicate-rank", "foreign-launcher", "mixed-mpi", "odd-host"}
"""The other rules predict whether a job can start, which a running one has done, or need a trial of their own."""
_NCCL_RULES = {"misread-nccl-value", "misspelt-nccl-setting"}
_NCCL_LIBRARY = re.compile(r"/lib(nccl|rccl|torch_cuda)[^/]*$")
_STARTING = re.compile(r"init|store|rendezvous", re.IGNORECASE)


def add_environment_findings(report: Report, job: SampledJob, ignored: Collection[str]) -> Report:
    """Add the findings. One that explains why the job is hung, or computes wrongly, comes before the others."""
    collectors = collect_launches(job.sample)
    if not collectors:
        return report
    wanted = set(_RULES)
    if any(_NCCL_LIBRARY.search(path) for paths in job.sample.libraries for path in paths):
        wanted |= _NCCL_RULES
    launches = Job(next(iter(collectors)).program, tuple(collectors))
    make_context = partial(JobContext, launches, Shell("", "/", {}))
    _, judgement = ask_and_judge(collectors, make_context, {*ignored, *(rule_ids() - wanted)})
    found = [weighed for finding in judgement.findings if (weighed := _weigh(finding, job))]
    errors = [finding for finding in found if finding.severity == "error"]
    others = [finding for finding in found if finding.severity != "error"]
    if any(finding.rule == "duplicate-rank" for finding in errors):
        # That is why the ranks wait for one another, so their stacks are its evidence.
        report = replace(
            report,
            findings=[finding for finding in report.findings if finding.rule != "deadlock"],
            stacks=tuple(replace(group, rule="duplicate-rank") for group in report.stacks),
        )
    return replace(
        report,
        findings=most_severe_first([*errors, *report.findings, *others]),
        passed=report.passed + judgement.passed,
        unchecked=report.unchecked + own_faults(judgement.unchecked),
    )


def _weigh(finding: Finding, job: SampledJob) -> Finding | None:
    """Hold what a rule predicts against what the job was seen to do. Return None if the job disproves it."""
    # The launch line is not known, so no corrected one can be given.
    fixes = tuple(fix for fix in finding.fixes if not fix.command) or tuple(
        replace(fix, command=None, edits=()) for fix in finding.fixes
    )
    finding = replace(finding, launch=None, fixes=fixes, retry=None)
    # Processes that are each rank 0 of 1 run well, and give wrong results.
    if finding.severity != "error" or finding.rule == "foreign-launcher":
        return finding
    is_hung = job.diagnosis.state == "hung"
    if finding.rule == "duplicate-rank":
        waits = [group.doing for group in job.diagnosis.groups if group.state == "waiting"]
        is_starting = any(map(_STARTING.search, waits))
        if not is_starting and (waits or job.diagnosis.state == "progressing"):
            return None
        is_hung = is_hung and is_starting
    if is_hung:
        return finding
    remark = Evidence("the job has not been seen to fail because of this")
    return replace(finding, severity="warning", evidence=(*finding.evidence, remark))
