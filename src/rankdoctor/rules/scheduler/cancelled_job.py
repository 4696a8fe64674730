"""A job did not finish, because somebody cancelled it or the scheduler preempted it.

You will have seen:

    slurmstepd: error: *** JOB 4711 ON gpu01 CANCELLED AT 2026-03-01T10:00:00 ***

The log does not say who did it; accounting does. A job that `root` cancelled was ended by an administrator, or by Slurm
itself, as happens when a dependency can never be met. What the ranks logged on being stopped is fallout.
"""

from collections.abc import Iterator

from rankdoctor.analysis.slurm_record import jobs_in_state, record_evidence
from rankdoctor.engine.context import Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix
from rankdoctor.model.slurm_job import JobFacts

STAGE = Stage.RUN
READS = "scheduler"


def judge(facts: JobFacts) -> Iterator[Outcome]:
    for job in jobs_in_state(facts, "CANCELLED"):
        title = f"job {job.id} was cancelled"
        if job.last.cancelled_by:
            title += f" by {job.last.cancelled_by}"
        if job.last.start is None or not job.last.nodes:
            title += " before it started"
        yield build_finding("scheduler", "error", title, record_evidence(job), retry=None)
    for job in jobs_in_state(facts, "PREEMPTED"):
        fix = Fix("submit it again with `--requeue`, resuming from a checkpoint")
        title = f"job {job.id} was preempted by another job"
        yield build_finding("scheduler", "error", title, record_evidence(job), [fix], retry="yes")
