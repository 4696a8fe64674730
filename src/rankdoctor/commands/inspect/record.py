"""The parts of a report that come straight from Slurm's record, whatever state the job is in."""

from msgspec.structs import replace

from rankdoctor.analysis.slurm_record import describe_attempt
from rankdoctor.model.report import Attempt, JobOutcome, Unchecked
from rankdoctor.model.slurm_job import JobFacts, SlurmJob


def list_gaps(facts: JobFacts) -> list[Unchecked]:
    """Return what Slurm could not tell. Without accounting, that includes the job's steps and memory."""
    return [Unchecked(gap.subject, f"`{gap.command}`: {gap.detail}") for gap in facts.gaps]


def list_attempts(job: SlurmJob) -> tuple[Attempt, ...]:
    """Return the job's attempts, oldest first. One that was requeued by hand counts as cancelled."""
    attempts = []
    for attempt in job.attempts:
        outcome: JobOutcome = job.outcome
        if attempt is not job.last:
            outcome = (
                "cancelled" if attempt.state == "REQUEUED" else replace(job, phase="ended", attempts=(attempt,)).outcome
            )
        attempts.append(Attempt(outcome, describe_attempt(attempt)))
    return tuple(attempts)
