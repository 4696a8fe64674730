"""Slurm ended a job because one of its nodes failed, or did not boot.

You will have seen:

    slurmstepd: error: *** JOB 4711 ON gpu01 CANCELLED AT 2026-03-01T10:00:00 DUE TO NODE FAILURE ***

The host in that message is the one that ran the batch script, and seldom the one that failed. The failed node is named
only where Slurm recorded it. Errors that the other ranks logged are then fallout.

    sbatch --exclude=gpu02 job.sh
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
    for job in jobs_in_state(facts, "NODE_FAIL", "BOOT_FAIL"):
        name = job.last.failed_node
        evidence = record_evidence(job)
        if name and (node := facts.nodes.get(name)):
            reason = f", with the reason `{node.reason}`" if node.reason else ""
            evidence.append(f"{name} is now `{node.state}`{reason}")
        yield build_finding(
            "hardware",
            "error",
            f"job {job.id} ended because {name or 'one of its nodes'} failed",
            evidence,
            [Fix("submit it again, and tell the administrators if the node is still in service")],
            hosts=[name] if name else [],
            retry="without-hosts" if name else "yes",
        )
