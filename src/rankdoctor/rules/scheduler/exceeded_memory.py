"""A job, or one of its steps, was killed for using more memory than Slurm gave it.

You will have seen:

    slurmstepd: error: Detected 1 oom_kill event in StepId=4711.0. Some of the step tasks have been OOM Killed.

This is the host's memory, and not a GPU's. The peak that accounting shows is sampled, so it can be well below the limit
that a short spike reached.

    #SBATCH --mem=32G     # before
    #SBATCH --mem=128G    # after
"""

from collections.abc import Iterator

from rankdoctor.analysis.slurm_record import describe_memory, program_steps, record_evidence
from rankdoctor.engine.context import Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix
from rankdoctor.model.slurm_job import JobFacts

STAGE = Stage.RUN
READS = "scheduler"


def judge(facts: JobFacts) -> Iterator[Outcome]:
    for job in facts.jobs:
        last_states = [step.state for step in program_steps(job.last)[-1:]]
        if "OUT_OF_MEMORY" not in (job.last.state, *last_states):
            continue
        evidence = record_evidence(job)
        if memory := describe_memory(job):
            evidence.append(memory)
        fix = Fix("ask for more with `--mem` or `--mem-per-cpu`, or start fewer ranks or data workers on each node")
        yield build_finding("resources", "error", f"job {job.id} ran out of memory", evidence, [fix])
