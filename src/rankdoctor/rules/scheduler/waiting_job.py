"""A pending job is waiting, and nothing was found that would keep it from starting.

You will have seen one of these in `squeue`:

    Priority    Resources    Dependency    BeginTime

The note gives Slurm's reason in plain words, and the start that the scheduler expects. That estimate assumes that
running jobs use all of their time and that no job of higher priority arrives.

Where the reason is one that may not pass by itself, and the facts do not settle it, the verdict is `incomplete`.
"""

from collections.abc import Iterator

from rankdoctor.analysis.slurm_record import describe_attempt, describe_time, pending_jobs
from rankdoctor.engine.context import Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix, Unchecked
from rankdoctor.model.slurm_job import JobFacts
from rankdoctor.text.wording import counted

STAGE = Stage.REACH
READS = "scheduler"


def judge(facts: JobFacts) -> Iterator[Outcome]:
    for job, prospect in pending_jobs(facts):
        if prospect.verdict == "unsure":
            why = f"what Slurm shows does not settle whether `{job.reason}` will pass"
            yield Unchecked(f"whether job {job.id} can start", why, required=True)
        if prospect.obstacles:
            continue
        evidence = [f"Slurm's reason is `{job.reason}`"]
        if job.request.dependency:
            evidence.append(f"its dependency is `{job.request.dependency}`")
        if job.last.number:
            evidence.append(f"it has been requeued {counted(job.last.number, 'time')}")
        if len(job.attempts) > 1:
            evidence.append(f"for its previous run, Slurm records {describe_attempt(job.attempts[-2])}")
        if job.last.submitted:
            evidence.append(f"it has been in the queue since {describe_time(job.last.submitted)}")
        if job.expected_start:
            evidence.append(f"Slurm expects it to start at {describe_time(job.expected_start)}")
        fixes = [Fix(prospect.advice)] if prospect.advice else []
        title = f"job {job.id} is waiting: {prospect.meaning}"
        yield build_finding("scheduler", "note", title, evidence, fixes, confidence="confirmed", retry=None)
