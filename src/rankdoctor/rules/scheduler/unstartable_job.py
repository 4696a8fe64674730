"""A job can never start with the request that it makes.

You will have seen one of these in `squeue`, for days:

    PartitionTimeLimit    QOSMaxCpuPerUserLimit    DependencyNeverSatisfied    BadConstraints

or one of these from `sbatch`:

    Requested node configuration is not available    Invalid account or account/partition combination specified

Slurm accepts many requests that it can never grant, and leaves them in the queue. The request is compared with the
limits of its partition, QOS and account, and with the sizes and features of the nodes. Since a site can exempt a job
from a limit, a limit counts only where Slurm's own reason agrees.

Before a job is submitted, `check` has Slurm test the request with `--test-only`, which queues nothing. It offers the
nearest requests that pass both that trial and the limits.

    sbatch --partition=short --time=60 job.sh    # before, where `short` allows 10 minutes
    sbatch --partition=long --time=60 job.sh     # after

Reservations and topology are not examined.
"""

from collections.abc import Iterator

from rankdoctor.analysis.admission import admission_coverage, admission_findings
from rankdoctor.analysis.slurm_record import obstacle_finding, pending_jobs
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.model.slurm_job import JobFacts

STAGE = Stage.REACH
READS = "request"


def judge(facts: JobFacts | JobContext) -> Iterator[Outcome]:
    if isinstance(facts, JobContext):
        yield from admission_findings(facts, "never", "error", "can never start")
        yield from admission_coverage(facts)
        return
    for job, prospect in pending_jobs(facts):
        for obstacle in prospect.obstacles:
            if obstacle.effect == "never":
                yield obstacle_finding(job, obstacle, "error", "can never start")
