"""A pending job can never start as it was submitted.

You will have seen one of these in `squeue`, for days:

    PartitionTimeLimit    QOSMaxCpuPerUserLimit    DependencyNeverSatisfied    BadConstraints

Slurm accepts many requests that it can never grant, and leaves them in the queue. The request is compared with the
limits of its partition, QOS and account, and with the sizes and features of the nodes. Since a site can exempt a job
from a limit, a limit counts only where Slurm's own reason agrees.

    sbatch --partition=short --time=60 job.sh    # before, where `short` allows 10 minutes
    sbatch --partition=long --time=60 job.sh     # after

Reservations, topology and usage budgets are not examined.
"""

from collections.abc import Iterator

from rankdoctor.analysis.slurm_record import obstacle_finding, pending_jobs
from rankdoctor.engine.context import Outcome, Stage
from rankdoctor.model.slurm_job import JobFacts

STAGE = Stage.REACH
READS = "scheduler"


def judge(facts: JobFacts) -> Iterator[Outcome]:
    for job, prospect in pending_jobs(facts):
        for obstacle in prospect.obstacles:
            if obstacle.effect == "never":
                yield obstacle_finding(job, obstacle, "error", "can never start")
