"""A job will not start until somebody acts.

You will have seen one of these in `squeue`:

    JobHeldUser    JobHeldAdmin    PartitionDown    ReqNodeNotAvail, UnavailableNodes:gpu02

The request itself can be granted, but the job is on hold, or its partition or the only nodes that fit it are out of
service.

    scontrol release 4711

A limit that the request seems to exceed, where Slurm's own reason does not confirm it, is reported here too, as
possible. `check` reports the same of a job that has not been submitted, except for holds. It also reports a job that
Slurm would start only after a maintenance, into which its time limit reaches.
"""

from collections.abc import Iterator

from rankdoctor.analysis.admission import admission_findings
from rankdoctor.analysis.slurm_record import obstacle_finding, pending_jobs
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.model.slurm_job import JobFacts

STAGE = Stage.REACH
READS = "request"


def judge(facts: JobFacts | JobContext) -> Iterator[Outcome]:
    if isinstance(facts, JobContext):
        yield from admission_findings(facts, "blocked", "warning", "would be blocked")
        yield from admission_findings(facts, "unsure", "warning", "may never start")
        return
    for job, prospect in pending_jobs(facts):
        for obstacle in prospect.obstacles:
            if obstacle.effect == "blocked":
                yield obstacle_finding(job, obstacle, "warning", "is blocked")
            elif obstacle.effect == "unsure":
                yield obstacle_finding(job, obstacle, "warning", "may never start")
