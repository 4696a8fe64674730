"""Reports why a job waits, and whether it can ever start."""

from collections.abc import Collection

from msgspec.structs import replace

from rankdoctor.commands.inspect.record import list_attempts, list_gaps
from rankdoctor.engine.judge import judge_existing_job
from rankdoctor.model.report import Report, Unchecked, verdict_of
from rankdoctor.model.slurm_job import JobFacts

_SUMMARIES = {
    "never": "can never start",
    "blocked": "is blocked",
    "unsure": "is pending",
    "waiting": "is waiting its turn",
}
"""The gravest comes first."""


def report_pending(facts: JobFacts, ignored: Collection[str] = (), strict: bool = False) -> Report:
    """Judge those of the jobs that are pending."""
    jobs = tuple(job for job in facts.jobs if job.phase == "pending")
    judgement = judge_existing_job("scheduler", replace(facts, jobs=jobs), ignored)
    # A job that has yet to run has no history, so a site without accounting withholds nothing.
    gaps = tuple(gap for gap in facts.gaps if (gap.command, gap.cause) != ("sacct", "disabled"))
    unchecked = judgement.unchecked + list_gaps(replace(facts, gaps=gaps))
    verdicts = {facts.prospects[job.id].verdict for job in jobs if job.id in facts.prospects}
    if not verdicts:
        unchecked.insert(
            0, Unchecked("why the job waits", "only the controller knows, and it did not say", required=True)
        )
    state = next((text for verdict, text in _SUMMARIES.items() if verdict in verdicts), "is pending")
    return Report(
        verdict=verdict_of(judgement.findings, unchecked, strict),
        findings=judgement.findings,
        unchecked=unchecked,
        made_by="inspect",
        summary=f"job {facts.id} {state}",
        outcome="pending",
        attempts=list_attempts(jobs[0]),
    )
