"""Asks the controller about the jobs that it holds: those that wait, run, or ended a few minutes ago."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rankdoctor.launch.slurm.client.commands import Row, Slurm, Unanswered, present
from rankdoctor.launch.slurm.client.values import (
    MEBIBYTE,
    parse_amount,
    parse_count,
    parse_duration,
    parse_exit,
    parse_gres,
    parse_resources,
)
from rankdoctor.model.slurm_job import Attempt, Phase, Request, SlurmJob, Step

# Every release from 20.11 to 26.05 has these (src/squeue/opts.c).
_JOB_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "Name", "UserName", "UserID"),
    *("Account", "QOS", "Partition", "State", "Reason", "PriorityLong", "RestartCnt", "exit_code", "DerivedEC"),
    *("SubmitTime", "StartTime", "EndTime", "TimeUsed", "TimeLimit", "MinTime", "NodeList", "BatchHost", "BatchFlag"),
    *("tres-alloc", "tres-per-node", "NumNodes", "MinCPUs", "MinMemory", "Feature", "ReqNodes", "Dependency"),
    *("Reservation", "WorkDir", "Command", "StdOut", "StdErr"),
)
_STEP_FIELDS = ("JobID", "StepID", "StepName", "StepState", "Nodes", "NumTasks", "StartTime")
_PENDING_STATES = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT", "EXPEDITING")
_RUNNING_STATES = ("RUNNING", "CONFIGURING", "POWER_UP_NODE", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")


class LaunchedStep(NamedTuple):
    raw_id: int
    """That of its job."""
    number: int
    nodes: str


def phase_of(state: str) -> Phase:
    """Return the phase of a job's life to which one of Slurm's states belongs."""
    if state in _PENDING_STATES:
        return "pending"
    if state in _RUNNING_STATES:
        return "running"
    return "completing" if state in ("COMPLETING", "STAGE_OUT") else "ended"


def read_jobs(slurm: Slurm, job_id: str) -> list[SlurmJob]:
    """Return the jobs that an id names, or none if the controller does not know it."""
    try:
        return _read(slurm, "--states=all", f"--jobs={job_id}")
    except Unanswered as failure:
        if failure.cause == "not-recorded":
            return []
        raise


def read_user_jobs(slurm: Slurm, uid: int) -> list[SlurmJob]:
    """Return a user's jobs that have not ended."""
    return [job for job in _read(slurm, "--states=all", f"--user={uid}") if job.phase != "ended"]


def read_steps(slurm: Slurm, job_ids: Sequence[int]) -> dict[int, list[Step]]:
    """Return the running steps, by the raw id of their job."""
    steps: dict[int, list[Step]] = {}
    for row in slurm.table("squeue", _STEP_FIELDS, "--all", "--steps", f"--jobs={','.join(map(str, job_ids))}"):
        step = Step(
            id=row["StepID"].partition(".")[2],
            name=row["StepName"],
            state=row["StepState"],
            nodes=row["Nodes"],
            tasks=parse_count(row["NumTasks"]),
            start=parse_count(row["StartTime"]),
        )
        steps.setdefault(parse_count(row["JobID"]) or 0, []).append(step)
    return steps


def read_steps_of_sruns(
    slurm: Slurm, host: str, pids: Collection[int], array_tasks: Collection[str]
) -> list[LaunchedStep]:
    """Return the running steps that were launched by the `srun` processes with these pids on a host.

    `array_tasks` has the ids of those that they run in, if any do: Slurm lists such steps only when it is asked by id.
    """
    show = ("scontrol", "--oneliner", "show", "step")
    output = "".join(slurm.ask(*show, task) for task in array_tasks) if array_tasks else slurm.ask(*show)
    pattern = r"(?m)^StepId=([\d_+]+)\.(\d+)\S* .*? NodeList=(\S+) .* SrunHost:Pid=(\S+):(\d+)"
    steps = []
    for job, number, nodes, srun_host, pid in re.findall(pattern, output):
        if int(pid) in pids and srun_host.partition(".")[0] == host.partition(".")[0]:
            steps.append(LaunchedStep(_read_raw_id(slurm, job), int(number), nodes))
    return steps


def _read_raw_id(slurm: Slurm, job_id: str) -> int:
    """Return a job's own id, where Slurm writes that of an array's task (4711_3) or of a component (4711+1)."""
    if job_id.isdecimal():
        return int(job_id)
    if found := re.search(r"(?m)^JobId=(\d+) ", slurm.ask("scontrol", "--oneliner", "show", "job", job_id)):
        return int(found[1])
    raise Unanswered("scontrol", "failed", "its output is in a form that is not understood")


def read_component(slurm: Slurm, raw_id: str) -> tuple[int, int] | None:
    """Return the leader's id and this component's offset, if the job is part of a heterogeneous one."""
    output = slurm.ask("scontrol", "--oneliner", "show", "job", raw_id)
    found = re.search(rf"(?m)^JobId={re.escape(raw_id)} HetJobId=(\d+) HetJobOffset=(\d+) ", output)
    return (int(found[1]), int(found[2])) if found else None


def read_excluded_nodes(slurm: Slurm, job_id: str) -> dict[int, str]:
    """Return each pending job's `--exclude` list by its raw id. Older releases have no long field for it."""
    output = slurm.ask("squeue", "--noheader", "--all", "--format=%A %x", f"--jobs={job_id}")
    return {int(number): present(nodes) for number, nodes in re.findall(r"(?m)^(\d+) (\S+)$", output)}


def read_failed_nodes(slurm: Slurm, job_id: str) -> dict[int, str]:
    """Return the node whose failure ended each job, by raw id. The controller reports it from 23.02."""
    pattern = r"(?ms)^JobId=(\d+) .*?^   JobState=\S+ Reason=\S+ (?:FailedNode=(\S+) )?Dependency="
    found = re.findall(pattern, slurm.ask("scontrol", "show", "job", job_id))
    return {int(number): node for number, node in found if node}


def read_script(slurm: Slurm, raw_id: int) -> str:
    """Return the controller's copy of a batch script."""
    return slurm.ask("scontrol", "write", "batch_script", str(raw_id), "-")


def _read(slurm: Slurm, *selection: str) -> list[SlurmJob]:
    rows = slurm.table("squeue", _JOB_FIELDS, "--all", "--noconvert", *selection)
    if not all(row["JobID"].isdecimal() and row["UserID"].isdecimal() for row in rows):
        raise Unanswered("squeue", "failed", "its output is in a form that is not understood")
    return [_job(row) for row in rows]


def _job(row: Row) -> SlurmJob:
    phase = phase_of(row["State"])
    is_batch = row["BatchFlag"] != "0"
    return SlurmJob(
        id=_shown_id(row),
        raw_id=int(row["JobID"]),
        name=row["Name"],
        user=row["UserName"],
        uid=int(row["UserID"]),
        account=row["Account"],
        qos=row["QOS"],
        partitions=tuple(row["Partition"].split(",")),
        phase=phase,
        reason=row["Reason"],
        is_held=phase == "pending" and row["PriorityLong"] == "0",
        expected_start=parse_count(row["StartTime"]) if phase == "pending" else None,
        request=_request(row),
        attempts=(_attempt(row, phase),),
        is_batch=is_batch,
        directory=row["WorkDir"],
        command=row["Command"] or None,
        stdout=_output_pattern(row, "StdOut") if is_batch else None,
        stderr=_output_pattern(row, "StdErr" if row["StdErr"] else "StdOut") if is_batch else None,
    )


def _shown_id(row: Row) -> str:
    """Build the id from its parts, since `squeue` cuts a long one short."""
    if tasks := row["ArrayTaskID"]:
        return f"{row['ArrayJobID']}_{tasks}" if tasks.isdecimal() else f"{row['ArrayJobID']}_[{tasks}]"
    if parse_count(row["HetJobID"]):
        return f"{row['HetJobID']}+{row['HetJobOffset']}"
    return row["JobID"]


def _output_pattern(row: Row, field: str) -> str:
    """Return the filename pattern. For the default, older releases print `slurm-JOBID.out` even for an array task."""
    if row[field] in ("", f"{row['WorkDir']}/slurm-{row['JobID']}.out"):
        return "slurm-%A_%a.out" if row["ArrayTaskID"] else "slurm-%j.out"
    return row[field]


def _request(row: Row) -> Request:
    total = parse_resources(row["tres-alloc"])
    if nodes := parse_count(row["NumNodes"]):
        total["node"] = nodes
    return Request(
        total=total,
        time_limit=parse_duration(row["TimeLimit"]),
        minimum_time=parse_duration(row["MinTime"]) or None,
        cpus_per_node=parse_count(row["MinCPUs"]) or 0,
        least_memory=parse_amount(row["MinMemory"], MEBIBYTE) or 0,
        gres_per_node=parse_gres(row["tres-per-node"]),
        features=row["Feature"],
        required_nodes=row["ReqNodes"],
        dependency=row["Dependency"],
        reservation=row["Reservation"],
    )


def _attempt(row: Row, phase: Phase) -> Attempt:
    # A job that was cancelled in the queue is given a start time, but no nodes.
    has_started = phase != "pending" and bool(row["NodeList"] or row["BatchHost"])
    has_ended = phase in ("completing", "ended")
    return Attempt(
        number=parse_count(row["RestartCnt"]) or 0,
        state=row["State"],
        submitted=parse_count(row["SubmitTime"]),
        start=parse_count(row["StartTime"]) if has_started else None,
        end=parse_count(row["EndTime"]) if has_ended else None,
        elapsed=parse_duration(row["TimeUsed"]) or 0,
        nodes=row["NodeList"] if has_started else "",
        batch_host=(row["BatchHost"] or None) if has_started and row["BatchFlag"] != "0" else None,
        exit=parse_exit(row["exit_code"]) if has_started and has_ended else None,
        worst_step_exit=parse_exit(row["DerivedEC"]) if has_started and has_ended else None,
    )
