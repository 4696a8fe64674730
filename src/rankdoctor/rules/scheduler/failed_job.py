"""A job's script or one of its steps ended with an error, and no log shows why.

You will have seen `FAILED` in `sacct`, and perhaps:

    srun: error: gpu02: task 3: Exited with exit code 1

Where the logs do show the cause, that finding takes this one's place, and Slurm's record becomes its evidence.

A batch script's exit code is that of its last command, so Slurm records `COMPLETED` for a script that goes on after a
failed `srun`. That is an error if the last step failed, and a warning if a later one succeeded.

    srun python train.py; echo done       # before
    srun python train.py && echo done     # after
"""

from collections.abc import Iterator

from rankdoctor.analysis.slurm_record import (
    describe_exit,
    describe_memory,
    has_failed,
    jobs_in_state,
    program_steps,
    record_evidence,
)
from rankdoctor.engine.context import Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix, Severity
from rankdoctor.model.slurm_job import ExitStatus, JobFacts, SlurmJob

STAGE = Stage.RUN
READS = "scheduler"

_CANNOT_OPEN_OUTPUT = 53
"""Slurm puts this error number of its own where the signal goes."""


def judge(facts: JobFacts) -> Iterator[Outcome]:
    for job in jobs_in_state(facts, "FAILED", "LAUNCH_FAILED"):
        yield _failed_script(job)
    for job in jobs_in_state(facts, "COMPLETED"):
        if finding := _failed_step(job):
            yield finding


def _failed_script(job: SlurmJob) -> Finding:
    status, evidence = job.last.exit, record_evidence(job)
    if status and status.signal == _CANNOT_OPEN_OUTPUT:
        evidence.append("Slurm gives the status `0:53` when it cannot open the output file")
        fix = Fix("create the directory of `--output` and `--error` before submitting")
        title = f"job {job.id} failed before its script started"
        return build_finding("job-file", "error", title, evidence, [fix], confidence="likely")
    if memory := describe_memory(job):
        evidence.append(memory)
    return build_finding("unknown", "error", f"job {job.id} failed with {describe_exit(status)}", evidence, retry=None)


def _failed_step(job: SlurmJob) -> Finding | None:
    steps, worst = program_steps(job.last), job.last.worst_step_exit
    evidence = record_evidence(job)
    # Where the steps are known they decide, since the worst may have been an inspection's.
    if not job.last.steps and worst not in (None, ExitStatus(0)):
        evidence.append(f"the worst of its steps ended with {describe_exit(worst)}")
    elif not any(map(has_failed, steps)):
        return None
    severity: Severity = "error" if steps and has_failed(steps[-1]) else "warning"
    title = f"a step of job {job.id} failed, but its script went on and exited with 0"
    fix = Fix("to have Slurm record such a failure, end the launch line with `|| exit`")
    return build_finding("unknown", severity, title, evidence, [fix], confidence="confirmed", retry=None)
