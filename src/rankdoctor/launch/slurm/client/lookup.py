"""Finds the job that a user means, and gathers what the controller and accounting know about it.

The number of commands does not grow with the number of nodes, steps or array tasks. The controller's word on the
present attempt wins, because accounting can lag behind it.
"""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from rankdoctor.launch.mpi.hosts import node_set
from rankdoctor.launch.slurm.client import accounting, cluster, queue
from rankdoctor.launch.slurm.client.commands import Slurm
from rankdoctor.launch.slurm.client.prospects import assess_all
from rankdoctor.launch.slurm.client.script import find_script
from rankdoctor.launch.slurm.client.values import JobId, holds_task, parse_job_id
from rankdoctor.model.slurm_job import Attempt, Capacity, Choice, Gap, JobFacts, Node, NoJob, SlurmJob

_HISTORY = "finished steps, peak memory, earlier attempts, who cancelled the job, and jobs that ended a while ago"
_NODE_FAILURE_SLACK = 5
"""The seconds by which the records of a node's failure and of its job's end may differ."""


def find_job(wanted: str | None = None, slurm: Slurm | None = None) -> JobFacts | Choice | NoJob:
    """Gather the facts about a job. With no id, take the current allocation, or else the user's only job."""
    slurm = slurm or Slurm()
    if wanted is None:
        wanted = _current_allocation(slurm)
    if wanted is None:
        return _find_only_job(slurm)
    job_id = parse_job_id(wanted)
    if job_id is None:
        return NoJob("malformed", f"`{wanted}` is not a job id, such as 4711, 4711_3 or 4711+0")

    # All components of a heterogeneous job are read, since they start together and only the first has the script.
    asked = job_id._replace(component=None)
    related = _read_jobs(slurm, asked)
    if job_id.component is None and related and related[0].component and related[0].base_id != asked.number:
        job_id = JobId(related[0].base_id, component=related[0].component)
        asked = JobId(job_id.number)
        related = _read_jobs(slurm, asked)
    if not any(_is_named(job, job_id) for job in related):
        return _no_job(slurm, job_id)

    related = _add_running_steps(slurm, related)
    related = _add_failed_nodes(slurm, related, asked)
    related = _add_excluded_nodes(slurm, related, asked)
    jobs = tuple(job for job in related if _is_named(job, job_id))
    pending = [job for job in related if job.phase == "pending" and job.is_in_queue]
    prospects = assess_all(pending, _read_capacity(slurm, pending)) if pending else {}
    leader = next((job for job in related if job.component == 0), None)
    is_own = jobs[0].uid == os.getuid()
    script = find_script(slurm, leader or max(jobs, key=lambda job: job.is_in_queue), is_own)
    nodes = _read_job_nodes(slurm, jobs)
    return JobFacts(
        id=jobs[0].id if len(jobs) == 1 else str(job_id),
        jobs=jobs,
        leader=leader,
        is_own=is_own,
        script=script,
        nodes=nodes,
        prospects={job.id: prospects[job.id] for job in jobs if job.id in prospects},
        gaps=tuple(dict.fromkeys(slurm.gaps)),
    )


def _current_allocation(slurm: Slurm) -> str | None:
    env = slurm.env
    # One task of an array has the array's own number as its SLURM_JOB_ID.
    if env.get("SLURM_ARRAY_JOB_ID") and env.get("SLURM_ARRAY_TASK_ID"):
        return f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
    return env.get("SLURM_JOB_ID") or None


def _find_only_job(slurm: Slurm) -> JobFacts | Choice | NoJob:
    jobs = None
    with slurm.learning("your jobs"):
        jobs = queue.read_user_jobs(slurm, os.getuid())
    if jobs is None:
        gap = slurm.gaps[-1]
        return NoJob("unanswered", f"your jobs could not be listed (`{gap.command}`: {gap.detail})", (gap,))
    if len({job.base_id for job in jobs}) != 1:
        return Choice(tuple(sorted(jobs, key=_order)))
    return find_job(str(jobs[0].base_id), slurm)


def _is_named(job: SlurmJob, job_id: JobId) -> bool:
    return job_id.component is None or job.component == job_id.component


def _order(job: SlurmJob) -> tuple[int, bool, int]:
    return job.base_id, "[" in job.id, job.array_task or job.component or 0


def _no_job(slurm: Slurm, job_id: JobId) -> NoJob:
    gaps = tuple(dict.fromkeys(slurm.gaps))
    for gap in gaps:
        if gap.subject != _HISTORY or gap.cause not in ("disabled", "not-installed"):
            return NoJob("unanswered", f"job {job_id} could not be looked up (`{gap.command}`: {gap.detail})", gaps)
    if gaps:
        message = f"Slurm has no job {job_id}; without accounting, it forgets a job a few minutes after its end"
    else:
        message = f"Slurm has no job {job_id} that you may see, in the queue or in accounting"
    return NoJob("unknown", message, gaps)


def _read_jobs(slurm: Slurm, job_id: JobId) -> list[SlurmJob]:
    """Join the controller's and accounting's records of the jobs that an id names."""
    queued = None
    recorded: list[SlurmJob] = []
    with slurm.learning("the job's present state"):
        queued = queue.read_jobs(slurm, str(job_id))
    with slurm.learning(_HISTORY):
        recorded = accounting.read_jobs(slurm, job_id)
    if job_id.task is not None:
        recorded = [replace(job, id=str(job_id)) for job in recorded if holds_task(job.id, job_id.task)]

    if recorded:
        newest = queued[0] if queued else max(recorded, key=lambda job: job.last.submitted or 0)
        recorded = [job for job in recorded if _is_sibling(job, newest)]

    history = {job.id: job for job in recorded}
    ranges = [job.id for job in queued or [] if "[" in job.id]
    jobs = [_join(job, history.pop(job.id, None)) for job in queued or []]
    for job in history.values():
        if job.array_task is not None and any(holds_task(each, job.array_task) for each in ranges):
            continue  # The task started between the two questions.
        if queued is None or job.phase == "ended":
            jobs.append(job)
        elif "[" not in job.id or not queued:
            # A range of waiting tasks is only out of date, but this is what Slurm calls a runaway job.
            detail = f"accounting has it as {job.last.state}, but the controller does not know it"
            slurm.gaps.append(Gap(f"how job {job.id} ended", "sacct", "not-recorded", detail))
            jobs.append(replace(job, phase="ended"))
    return sorted(jobs, key=_order)


def _is_sibling(recorded: SlurmJob, newest: SlurmJob) -> bool:
    """Tell whether a record is of the same array or heterogeneous job, and not of an older job with its number."""
    is_same_kind = ("_" in recorded.id, "+" in recorded.id) == ("_" in newest.id, "+" in newest.id)
    return is_same_kind and (recorded.base_id, recorded.uid) == (newest.base_id, newest.uid)


def _join(queued: SlurmJob, recorded: SlurmJob | None) -> SlurmJob:
    if recorded is None:
        return queued
    present = queued.last
    earlier = [attempt for attempt in recorded.attempts if (attempt.submitted or 0) < (present.submitted or 0)]
    if len(earlier) < len(recorded.attempts):
        present = _join_attempt(present, recorded.attempts[len(earlier)], queued.phase == "completing")
    elif not present.number:
        return queued  # The record is of an older job with the same id.
    earlier = earlier[max(0, len(earlier) - present.number) :]
    numbered = [replace(each, number=present.number - len(earlier) + index) for index, each in enumerate(earlier)]
    request = queued.request
    if queued.phase != "pending" and recorded.request.total:
        # Once a job starts, `squeue` shows what it was given in place of what it asked for.
        request = replace(request, total=recorded.request.total)
    return replace(queued, attempts=(*numbered, present), request=request, submit_line=recorded.submit_line)


def _join_attempt(queued: Attempt, recorded: Attempt, is_completing: bool) -> Attempt:
    # While a job completes, `squeue` hides how it ended, and lists only the nodes that are still being cleaned up.
    is_settled = is_completing and recorded.end is not None
    return replace(
        queued,
        state=recorded.state if is_settled else queued.state,
        nodes=recorded.nodes if is_settled else queued.nodes or recorded.nodes,
        cancelled_by=recorded.cancelled_by,
        failed_node=recorded.failed_node,
        sluid=recorded.sluid,
        steps=recorded.steps,
    )


def _with_last(job: SlurmJob, attempt: Attempt) -> SlurmJob:
    return replace(job, attempts=(*job.attempts[:-1], attempt))


def _add_running_steps(slurm: Slurm, jobs: list[SlurmJob]) -> list[SlurmJob]:
    running = [job for job in jobs if job.phase == "running" and job.is_in_queue]
    if not running:
        return jobs
    is_whole_array = len(running) > 1 and running[0].array_task is not None
    steps = {}
    with slurm.learning("the running steps"):
        steps = queue.read_steps(slurm, [running[0].base_id] if is_whole_array else [job.raw_id for job in running])
    updated = []
    for job in jobs:
        known = {step.id for step in job.last.steps}
        new = [step for step in steps.get(job.raw_id, []) if step.id not in known and job.phase == "running"]
        updated.append(_with_last(job, replace(job.last, steps=(*job.last.steps, *new))))
    return updated


def _add_failed_nodes(slurm: Slurm, jobs: list[SlurmJob], job_id: JobId) -> list[SlurmJob]:
    """Name the node behind each node failure, where accounting's record of the job does not."""

    def is_unexplained(attempt: Attempt) -> bool:
        return attempt.state == "NODE_FAIL" and not attempt.failed_node

    ends = [attempt.end for job in jobs for attempt in job.attempts if is_unexplained(attempt) and attempt.end]
    if not ends:
        return jobs
    reported: dict[int, str] = {}
    failures: list[accounting.NodeFailure] = []
    if any(job.is_in_queue and is_unexplained(job.last) for job in jobs):
        with slurm.learning("which node failed"):
            reported = queue.read_failed_nodes(slurm, str(job_id))
    if not reported:
        with slurm.learning("which node failed"):
            failures = accounting.read_node_failures(slurm, min(ends) - _NODE_FAILURE_SLACK)

    def explain(job: SlurmJob, attempt: Attempt) -> Attempt:
        if not is_unexplained(attempt):
            return attempt
        if attempt is job.last and job.raw_id in reported:
            return replace(attempt, failed_node=reported[job.raw_id])
        at_end = {each.node for each in failures if abs(each.time - (attempt.end or 0)) <= _NODE_FAILURE_SLACK}
        failed = [node for node in node_set(attempt.nodes) if node in at_end]
        return replace(attempt, failed_node=",".join(failed) or None)

    return [replace(job, attempts=tuple(explain(job, attempt) for attempt in job.attempts)) for job in jobs]


def _add_excluded_nodes(slurm: Slurm, jobs: list[SlurmJob], job_id: JobId) -> list[SlurmJob]:
    if not any(job.phase == "pending" and job.is_in_queue for job in jobs):
        return jobs
    excluded = {}
    with slurm.learning("the nodes that the job excludes"):
        excluded = queue.read_excluded_nodes(slurm, str(job_id))
    return [replace(job, request=replace(job.request, excluded_nodes=excluded.get(job.raw_id, ""))) for job in jobs]


def _read_job_nodes(slurm: Slurm, jobs: Sequence[SlurmJob]) -> dict[str, Node]:
    lists = {job.last.nodes for job in jobs if job.phase in ("running", "completing")}
    lists |= {attempt.nodes for job in jobs for attempt in job.attempts if attempt.state in ("NODE_FAIL", "BOOT_FAIL")}
    lists.discard("")
    if lists:
        with slurm.learning("the state of the job's nodes"):
            # The lists of a large array may not fit in one argument.
            nodes = cluster.read_nodes(slurm, min(lists) if len(lists) == 1 else None)
            return {name: nodes[name] for each in sorted(lists) for name in node_set(each) if name in nodes}
    return {}


def _read_capacity(slurm: Slurm, pending: Sequence[SlurmJob]) -> Capacity:
    capacity = cluster.read_capacity(slurm, pending[0].user)
    if any(job.request.dependency for job in pending):
        with slurm.learning("the jobs that it depends on"):
            capacity = replace(capacity, queue=tuple(queue.read_user_jobs(slurm, pending[0].uid)))
    return capacity
