"""Reports how a job ended: Slurm's record decides whether it failed, and its logs say why."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from rankdoctor.analysis.slurm_record import describe_attempt, describe_memory, has_failed, program_steps
from rankdoctor.commands.inspect.logs import read_logs
from rankdoctor.commands.inspect.record import list_attempts, list_gaps
from rankdoctor.engine.judge import judge_existing_job, most_severe_first
from rankdoctor.model.report import Evidence, Finding, JobOutcome, Passed, Report, Unchecked, verdict_of
from rankdoctor.model.slurm_job import JobFacts, SlurmJob
from rankdoctor.render.hosts import excluded, ranges

_MOST_ENDINGS = 4
"""For how many different endings of an array's tasks the logs are read."""
_SUMMARIES: dict[JobOutcome, str] = {
    "failed": "failed",
    "cancelled": "was cancelled",
    "unknown": "has ended",
    "succeeded": "succeeded",
}
"""The gravest comes first."""
_NO_CAUSE = ("unknown-failure", "slurm-task-failed")
_ENDED_BY_SLURM = ("slurm-time-limit", "slurm-node-failure", "slurm-preempted", "stopped-job")
"""Log signatures for what Slurm's record states with certainty."""


def report_ended(facts: JobFacts, ignored: Collection[str] = (), strict: bool = False) -> Report:
    """Judge those of the jobs that have ended. Of the array tasks that ended alike, the first stands for all."""
    jobs = [job for job in facts.jobs if job.phase in ("completing", "ended")]
    endings = sorted(_group_by_ending(jobs), key=lambda alike: (_gravity(alike[0]), -len(alike)))
    reports = [_report_ending(facts, alike, ignored) for alike in endings[:_MOST_ENDINGS]]
    findings = most_severe_first([finding for report in reports for finding in report.findings])
    unchecked = [gap for report in reports for gap in report.unchecked] + list_gaps(facts)
    if others := [job for alike in endings[_MOST_ENDINGS:] for job in alike]:
        unchecked.append(Unchecked(_name_tasks(others), f"they ended in yet other ways; try `inspect {others[0].id}`"))
    outcomes = [report.outcome for report in reports]
    outcome = next(outcome for outcome in _SUMMARIES if outcome in outcomes)
    summary = f"job {facts.id} {_SUMMARIES[outcome]}"
    if jobs[0].array_task is not None and len(jobs) > 1:
        count = sum(len(alike) for alike, each in zip(endings, outcomes, strict=False) if each == outcome)
        summary += f" in {count} of the {len(jobs)} tasks that have ended"
    elif outcome == "succeeded":
        summary += f" ({describe_attempt(jobs[0].last)})"
    return Report(
        verdict=verdict_of(findings, unchecked, strict),
        findings=findings,
        passed=[each for report in reports for each in report.passed],
        unchecked=unchecked,
        exclude=excluded(findings),
        files=tuple(dict.fromkeys(path for report in reports for path in report.files)),
        made_by="inspect",
        summary=summary,
        outcome=outcome,
        attempts=list_attempts(endings[0][0]),
    )


def _gravity(job: SlurmJob) -> tuple[int, bool]:
    return list(_SUMMARIES).index(job.outcome), not any(map(has_failed, program_steps(job.last)))


def _group_by_ending(jobs: Sequence[SlurmJob]) -> list[list[SlurmJob]]:
    """Group array tasks by how they ended. A heterogeneous job is one group, with its worst component first."""
    if jobs[0].component is not None:
        return [sorted(jobs, key=_gravity)]
    groups: dict[object, list[SlurmJob]] = {}
    for job in jobs:
        groups.setdefault((job.last.state, job.last.exit, job.last.worst_step_exit), []).append(job)
    return list(groups.values())


def _name_tasks(jobs: Sequence[SlurmJob]) -> str:
    indexes = [job.array_task for job in jobs if job.array_task is not None]
    waiting = [job.id.partition("_")[2].strip("[]") for job in jobs if job.array_task is None]
    return f"tasks {','.join(filter(None, [ranges(indexes), *waiting]))}"


def _report_ending(facts: JobFacts, alike: Sequence[SlurmJob], ignored: Collection[str]) -> Report:
    """Judge the first of the jobs that ended alike. The verdict is left to the caller."""
    job = alike[0]
    judgement = judge_existing_job("scheduler", replace(facts, jobs=(job,)), ignored)
    recorded = judgement.findings
    if any(each.rule == "exceeded-memory" for each in recorded):
        recorded = [each for each in recorded if each.rule != "failed-job"]
    has_error = any(each.severity == "error" for each in recorded)
    explainer = read_logs(facts, alike if job.component is not None else [job], ignored)
    logged = explainer.report(failed=True if has_error else None)
    findings = _combine(job, recorded, logged.findings if logged.files else [])

    outcome = job.outcome
    if outcome == "succeeded" and any(each.severity == "error" for each in findings):
        outcome = "failed"
    unchecked = judgement.unchecked + explainer.unreadable
    if outcome == "unknown":
        unchecked.append(Unchecked(f"how job {job.id} ended", f"Slurm records `{job.last.state}`", required=True))
    if findings and len(alike) > 1 and job.component is None:
        remark = Evidence(f"{_name_tasks(alike)} have the same record; the logs of {job.id} were read")
        findings[0] = replace(findings[0], evidence=(*findings[0].evidence, remark))
    passed = []
    if outcome == "succeeded":
        passed = [
            Passed(text) for text in (f"job {job.id}: {describe_attempt(job.last)}", describe_memory(job)) if text
        ]
    return replace(logged, findings=findings, passed=passed, unchecked=unchecked, outcome=outcome)


def _combine(job: SlurmJob, recorded: list[Finding], logged: list[Finding]) -> list[Finding]:
    """Join what Slurm recorded and what the logs show. Where they disagree, Slurm is right."""
    limit = next((each for each in logged if each.rule == "slurm-time-limit"), None)
    logged = [each for each in logged if each.rule not in _ENDED_BY_SLURM]
    errors = [each for each in logged if each.severity == "error"]
    others = [each for each in logged if each.severity != "error"]
    causes = [each for each in errors if each.rule not in _NO_CAUSE]
    if not recorded:
        if job.outcome != "succeeded":
            return logged
        return [_as_warning(each, "Slurm records COMPLETED, with exit code 0") for each in errors] + others

    record = recorded[0]
    if record.rule == "failed-job" and causes and (record.severity == "error" or not program_steps(job.last)):
        facts = [*record.evidence]
        if job.outcome == "succeeded":
            facts.append(Evidence("the script went on after the failure, and exited with 0"))
        return [replace(causes[0], evidence=(*causes[0].evidence, *facts)), *causes[1:], *others]
    if record.rule == "failed-job":
        unexplained = [each for each in errors if each.rule in _NO_CAUSE]
        quotes = [line for each in unexplained for line in each.evidence if line.path]
        record = replace(record, evidence=(*record.evidence, *quotes))
        if unexplained:
            record = replace(record, ranks=unexplained[0].ranks, hosts=unexplained[0].hosts)
        return [record, *(_as_warning(each, "a later step succeeded") for each in causes), *others]

    # Slurm ended the job. The log may still show which rank used the memory, or a fault that came first.
    killed = next((each for each in causes if each.rule in ("slurm-out-of-memory", "killed-rank")), None)
    if killed and record.rule == "exceeded-memory":
        record = replace(record, ranks=killed.ranks, hosts=killed.hosts, evidence=(*record.evidence, *killed.evidence))
    if limit and record.rule == "exceeded-time-limit":
        state = Evidence(f"by its log, {limit.title}")
        record = replace(record, evidence=(*record.evidence, state, *limit.evidence[1:]), fixes=limit.fixes)
    earlier = [each for each in causes if each is not killed and each.confidence == "confirmed"]
    return [record, *(_as_warning(each, f"Slurm records {job.last.state} as the end") for each in earlier), *others]


def _as_warning(finding: Finding, why: str) -> Finding:
    return replace(finding, severity="warning", retry=None, evidence=(*finding.evidence, Evidence(why)))
