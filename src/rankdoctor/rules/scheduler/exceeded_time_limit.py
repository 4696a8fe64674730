"""Slurm ended a job at its time limit or its deadline.

You will have seen:

    slurmstepd: error: *** JOB 4711 ON gpu01 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***

The finding rests on the state that Slurm recorded, so it is made even where the log is lost. More time helps only a job
that was still making progress. `rankdoctor run --stall 10m` inspects a job that has gone silent while it still runs.
"""

from collections.abc import Iterator

from rankdoctor.analysis.slurm_record import jobs_in_state, record_evidence
from rankdoctor.engine.context import Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.slurm.client.values import format_amount
from rankdoctor.model.report import Fix
from rankdoctor.model.slurm_job import JobFacts

STAGE = Stage.RUN
READS = "scheduler"


def judge(facts: JobFacts) -> Iterator[Outcome]:
    for job in jobs_in_state(facts, "TIMEOUT"):
        title = f"job {job.id} reached its time limit"
        if job.request.time_limit:
            title += f" of {format_amount('time', job.request.time_limit)}"
        fixes = [
            Fix("if it was making progress, ask for more with `--time`, or save checkpoints and resume"),
            Fix("if it had gone silent, launch it with `rankdoctor run --stall 10m` to see where it hangs"),
        ]
        yield build_finding("resources", "error", title, record_evidence(job), fixes)
    for job in jobs_in_state(facts, "DEADLINE"):
        fix = Fix("submit it with a later `--deadline`, or a shorter `--time`")
        title = f"job {job.id} could not finish before its deadline"
        yield build_finding("scheduler", "error", title, record_evidence(job), [fix])
