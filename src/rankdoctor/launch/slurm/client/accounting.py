"""Asks the accounting database about a job's attempts and steps, which it keeps after the controller forgets them."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from rankdoctor.launch.slurm.client.commands import Row, Slurm, Unanswered
from rankdoctor.launch.slurm.client.queue import phase_of
from rankdoctor.launch.slurm.client.values import (
    JobId,
    parse_amount,
    parse_count,
    parse_duration,
    parse_exit,
    parse_resources,
    user_name,
)
from rankdoctor.model.slurm_job import Attempt, Request, SlurmJob, Step

_FIELDS = (
    *("JobID", "JobIDRaw", "JobName", "User", "UID", "Account", "QOS", "Partition", "State", "ExitCode"),
    *("DerivedExitCode", "Submit", "Start", "End", "ElapsedRaw", "Timelimit", "NodeList", "NTasks", "ReqTRES"),
    *("Constraints", "MaxRSS", "MaxRSSNode", "MaxRSSTask", "WorkDir"),
)
# `sacct` rejects a field that it lacks. FailedNode came in 23.02, StdOut and StdErr in 24.05, and Restarts in 24.11.
_NEWER_FIELDS = ("SubmitLine", "FailedNode", "StdOut", "StdErr", "Restarts", "SLUID")
_LONGEST_WAIT_FOR_REQUEUE = 24 * 3600
"""Only a job that the controller remembers can be requeued. A record that ended earlier is of a reused id."""


class NodeFailure(NamedTuple):
    node: str
    time: int


def read_jobs(slurm: Slurm, job_id: JobId) -> list[SlurmJob]:
    """Return the jobs that an id names, each with its attempts and their steps."""
    offered = slurm.ask("sacct", "--helpformat").lower().split()
    fields = [*_FIELDS, *(field for field in _NEWER_FIELDS if field.lower() in offered)]
    options = ["--duplicates", "--noconvert", *_clusters(slurm)]
    rows = slurm.table("sacct", fields, *options, f"--jobs={job_id}")
    if not rows and job_id.task is not None:
        # Tasks that never started share one record, which is found only by the array's number.
        rows = slurm.table("sacct", fields, *options, "--allocations", f"--jobs={job_id.number}")

    records: dict[str, list[tuple[Row, list[Step]]]] = {}
    for row in rows:
        owner, is_step, _ = row["JobID"].partition(".")
        if not is_step:
            if not (re.fullmatch(r"\d+([_+].+)?", owner) and row["JobIDRaw"].isdecimal() and row["UID"].isdecimal()):
                raise Unanswered("sacct", "failed", "its output is in a form that is not understood")
            records.setdefault(owner, []).append((row, []))
        elif owner in records:
            records[owner][-1][1].append(_step(row))
    return [_job(each) for each in records.values()]


def read_script(slurm: Slurm, job: SlurmJob) -> str:
    """Return the stored batch script. Slurm gives it only to an owner whose job has an association."""
    wanted = job.id if job.array_task is not None else str(job.raw_id)
    output = slurm.ask("sacct", "--batch-script", *_clusters(slurm), f"--jobs={wanted}")
    # A whole array or heterogeneous job has a section for each of its jobs, and sacct adds a newline to each.
    for section in re.split(r"(?m)^Batch Script for \S+\n-{80}\n", output)[1:]:
        if section.startswith("#!"):
            return section.removesuffix("\n") if section.endswith("\n\n") else section
    detail = "accounting gave no copy; it needs `AccountingStoreFlags=job_script` and a job with an association"
    raise Unanswered("sacct", "not-recorded", detail)


def read_node_failures(slurm: Slurm, since: int) -> list[NodeFailure]:
    """Return each time that a node has gone down since then, on any of the site's clusters."""
    output = slurm.ask(
        "sacctmgr",
        *("--noheader", "--parsable2", "show", "event", "where", "Event=Node", f"Start=uts{since}"),
        "format=NodeName,TimeStart,State",
    )
    return [NodeFailure(node, int(time)) for node, time in re.findall(r"(?m)^([^|\n]+)\|(\d+)\|DOWN", output)]


def _clusters(slurm: Slurm) -> list[str]:
    """Return the option that makes `sacct` follow SLURM_CLUSTERS, as `squeue` and `sbatch` do."""
    clusters = slurm.env.get("SLURM_CLUSTERS")
    return [f"--clusters={clusters}"] if clusters else []


def _job(records: list[tuple[Row, list[Step]]]) -> SlurmJob:
    """Build a job from the records that bear its id. Slurm reuses ids, so the oldest may belong to other jobs."""
    records.sort(key=lambda record: parse_count(record[0]["Submit"]) or 0)
    attempts: list[Attempt] = []
    previous: Row | None = None
    for row, steps in records:
        if previous and not _continues(previous, row):
            attempts.clear()
        attempt = _attempt(row, steps)
        if attempts and attempts[-1].state == "RESIZING":
            before = attempts.pop()
            attempt = replace(
                attempt,
                submitted=before.submitted,
                start=before.start,
                elapsed=before.elapsed + attempt.elapsed,
                steps=before.steps + attempt.steps,
            )
        attempts.append(replace(attempt, number=parse_count(row.get("Restarts", "")) or len(attempts)))
        previous = row

    row = records[-1][0]
    submit_line = row.get("SubmitLine") or None
    program = (submit_line or "").partition(" ")[0].rpartition("/")[2]
    has_batch_step = any(step.id == "batch" for attempt in attempts for step in attempt.steps)
    return SlurmJob(
        id=row["JobID"],
        raw_id=int(row["JobIDRaw"]),
        name=row["JobName"],
        user=row["User"],
        uid=int(row["UID"]),
        account=row["Account"],
        qos=row["QOS"],
        partitions=tuple(row["Partition"].split(",")),
        phase=phase_of(attempts[-1].state),
        request=Request(
            total=parse_resources(row["ReqTRES"]),
            time_limit=parse_duration(row["Timelimit"]),
            features=row["Constraints"],
        ),
        attempts=tuple(attempts),
        is_batch=has_batch_step or program == "sbatch",
        is_in_queue=False,
        directory=row["WorkDir"],
        submit_line=submit_line,
        stdout=row.get("StdOut") or None,
        stderr=row.get("StdErr") or row.get("StdOut") or None,
    )


def _continues(earlier: Row, later: Row) -> bool:
    last_seen = parse_count(earlier["End"]) or parse_count(earlier["Submit"]) or 0
    waited = (parse_count(later["Submit"]) or 0) - last_seen
    return earlier["UID"] == later["UID"] and waited <= _LONGEST_WAIT_FOR_REQUEUE


def _state(row: Row) -> tuple[str, str | None]:
    """Split `CANCELLED by 1000` into the state and the user."""
    state, _, uid = row["State"].partition(" by ")
    return state, user_name(int(uid)) if uid.isdecimal() else None


def _attempt(row: Row, steps: list[Step]) -> Attempt:
    state, cancelled_by = _state(row)
    end = parse_count(row["End"])
    has_status = bool(row["NodeList"]) and end is not None
    return Attempt(
        state=state,
        submitted=parse_count(row["Submit"]),
        start=parse_count(row["Start"]) if row["NodeList"] else None,
        end=end,
        elapsed=parse_count(row["ElapsedRaw"]) or 0,
        nodes=row["NodeList"],
        batch_host=next((step.nodes for step in steps if step.id == "batch"), None),
        exit=parse_exit(row["ExitCode"]) if has_status else None,
        worst_step_exit=parse_exit(row["DerivedExitCode"]) if has_status else None,
        cancelled_by=cancelled_by,
        failed_node=row.get("FailedNode") or None,
        sluid=row.get("SLUID") or None,
        steps=tuple(steps),
    )


def _step(row: Row) -> Step:
    state, cancelled_by = _state(row)
    end = parse_count(row["End"])
    # A step that ended before the first sample has 0.
    peak_memory = parse_amount(row["MaxRSS"]) or None
    return Step(
        id=row["JobID"].partition(".")[2],
        name=row["JobName"],
        state=state,
        nodes=row["NodeList"],
        tasks=parse_count(row["NTasks"]),
        start=parse_count(row["Start"]),
        end=end,
        exit=parse_exit(row["ExitCode"]) if end is not None else None,
        cancelled_by=cancelled_by,
        peak_memory=peak_memory,
        peak_memory_node=(row["MaxRSSNode"] or None) if peak_memory else None,
        peak_memory_task=parse_count(row["MaxRSSTask"]) if peak_memory else None,
        submit_line=row.get("SubmitLine") or None,
        stdout=row.get("StdOut") or None,
        stderr=row.get("StdErr") or None,
    )
