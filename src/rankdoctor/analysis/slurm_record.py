"""Puts Slurm's record of a job into words, for the rules on jobs that wait or have ended."""

import signal
import time
from collections.abc import Iterator, Sequence

from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.slurm.client.values import format_amount
from rankdoctor.model.report import Finding, Fix, Severity
from rankdoctor.model.slurm_job import Attempt, ExitStatus, JobFacts, Obstacle, Prospect, SlurmJob, Step

OWN_STEP = "rankdoctor"
"""The name of the step with which `inspect` enters a running job."""
_FAILED_STEP_STATES = ("FAILED", "OUT_OF_MEMORY", "NODE_FAIL", "TIMEOUT")


def pending_jobs(facts: JobFacts) -> Iterator[tuple[SlurmJob, Prospect]]:
    """Yield each pending job with its prospect. Of array tasks and components that fare alike, yield the first."""
    seen = set()
    for job in facts.jobs:
        prospect = facts.prospects.get(job.id)
        if prospect and (prospect.verdict, job.reason) not in seen:
            seen.add((prospect.verdict, job.reason))
            yield job, prospect


def jobs_in_state(facts: JobFacts, *states: str) -> list[SlurmJob]:
    return [job for job in facts.jobs if job.last.state in states]


def obstacle_finding(job: SlurmJob, obstacle: Obstacle, severity: Severity, consequence: str) -> Finding:
    """Build the finding for a fact that keeps a job from starting."""
    evidence = list(obstacle.evidence)
    if not any(f"`{job.reason}`" in each for each in evidence):
        evidence.append(f"Slurm's reason is `{job.reason}`")
    return build_finding(
        "scheduler",
        severity,
        f"job {job.id} {consequence}: {obstacle.title}",
        evidence,
        [Fix(obstacle.change)],
        confidence="possible" if obstacle.effect == "unsure" else "confirmed",
        hosts=obstacle.nodes,
        retry=None,
    )


def program_steps(attempt: Attempt) -> list[Step]:
    """Return the steps that the job's script started, in order. They are known only with accounting."""
    return [step for step in attempt.steps if step.id[:1].isdecimal() and step.name != OWN_STEP]


def has_failed(step: Step) -> bool:
    """Tell whether a step ended badly. Slurm calls one that died of a signal cancelled, with nobody's name."""
    crashed = step.exit is not None and step.exit.signal not in (None, signal.SIGTERM, signal.SIGKILL)
    return step.state in _FAILED_STEP_STATES or (crashed and not step.cancelled_by)


def describe_exit(status: ExitStatus | None) -> str:
    """Return `exit code 3` or `signal 11 (Segmentation fault)`."""
    if status is None:
        return "no exit code"
    if status.signal in signal.valid_signals():
        assert status.signal
        return f"signal {status.signal} ({signal.strsignal(status.signal)})"
    return f"exit code {status.code}"


def describe_time(moment: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def describe_attempt(attempt: Attempt) -> str:
    """Return the attempt's state, time and nodes: `FAILED with exit code 3 after 00:10:02 on gpu[01-02]`."""
    text = attempt.state
    if attempt.state == "FAILED":
        text += f" with {describe_exit(attempt.exit)}"
    if attempt.start is not None and attempt.nodes:
        text += f" after {format_amount('time', attempt.elapsed)} on {attempt.nodes}"
    if attempt.end is not None:
        text += f", at {describe_time(attempt.end)}"
    return text


def describe_step(step: Step) -> str:
    return f"step {step.id} (`{step.name}`, on {step.nodes}) ended with {describe_exit(step.exit)}"


def describe_memory(job: SlurmJob) -> str | None:
    """Return how much memory the job had, and the most that one task was seen to use."""
    parts = []
    if allowed := job.request.total.get("mem"):
        parts.append(f"the job had {format_amount('mem', allowed)} in all")
    if measured := [step for step in job.last.steps if step.peak_memory and step.name != OWN_STEP]:
        step = max(measured, key=lambda step: step.peak_memory or 0)
        where = f" on {step.peak_memory_node}" if step.peak_memory_node else ""
        parts.append(f"the largest task was seen to use {format_amount('mem', step.peak_memory or 0)}{where}")
    return "; ".join(parts) or None


def record_evidence(job: SlurmJob) -> list[str]:
    """Return the sentences that give Slurm's record of how the job ended."""
    failed: Sequence[Step] = [step for step in program_steps(job.last) if has_failed(step)]
    return [f"Slurm records {describe_attempt(job.last)}", *map(describe_step, failed[-2:])]
