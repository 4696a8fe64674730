"""Slurm's options as a `JobRequest`, and the variables that a job with that request starts with."""

import re
from collections.abc import Mapping

from rankdoctor.launch.grammar import Options
from rankdoctor.launch.request import JobRequest, Resource
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.counts import leading_count, parse_count
from rankdoctor.text.traced import standing_for

_OPTIONS: dict[Resource, str] = {
    "nodes": "--nodes",
    "tasks": "--ntasks",
    "tasks_per_node": "--ntasks-per-node",
    "tasks_per_gpu": "--ntasks-per-gpu",
    "cpus_per_task": "--cpus-per-task",
    "gpus": "--gpus",
    "gpus_per_node": "--gpus-per-node",
    "gpus_per_task": "--gpus-per-task",
}
# Slurm copies the values of these options into the job's variables unchanged.
_COPIED = {
    "--account": "SLURM_JOB_ACCOUNT",
    "--cpus-per-gpu": "SLURM_CPUS_PER_GPU",
    "--cpus-per-task": "SLURM_CPUS_PER_TASK",
    "--gpus": "SLURM_GPUS",
    "--gpus-per-node": "SLURM_GPUS_PER_NODE",
    "--gpus-per-task": "SLURM_GPUS_PER_TASK",
    "--job-name": "SLURM_JOB_NAME",
    "--ntasks-per-gpu": "SLURM_NTASKS_PER_GPU",
    "--ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "--partition": "SLURM_JOB_PARTITION",
    "--qos": "SLURM_JOB_QOS",
}
_IN_EVERY_JOB = """SLURM_JOB_ID SLURM_JOBID SLURM_JOB_NAME SLURM_JOB_NODELIST SLURM_NODELIST SLURM_JOB_PARTITION
    SLURM_SUBMIT_HOST SLURM_CLUSTER_NAME SLURM_CPUS_ON_NODE SLURM_JOB_CPUS_PER_NODE SLURM_TASKS_PER_NODE SLURMD_NODENAME
    SLURM_SUBMIT_DIR SLURM_JOB_USER SLURM_NNODES SLURM_JOB_NUM_NODES"""
# A type with no count means one GPU (`slurm_get_next_tres`). A word with no digit in it may be a placeholder.
_ONE_GPU = re.compile(r"gpu|(?=.*\d)(?=.*[a-zA-Z])[\w.-]+")


def option_values(options: Options) -> dict[str, str | None]:
    """Return the last value of each option, by its long name."""
    return {each.option.name: each.values[-1] if each.values else None for each in options.given}


def read_request(options: Mapping[str, str | None]) -> JobRequest:
    """Return the request that these options of `sbatch` or `salloc` make."""
    written = {resource: text for resource, option in _OPTIONS.items() if (text := options.get(option))}
    gpu_option = "--gpus-per-node"
    if "gpus_per_node" not in written and (gres := options.get("--gres")) and _gpu_entries("--gres", gres):
        gpu_option, written["gpus_per_node"] = "--gres", gres

    least, _, most = written.get("nodes", "").partition("-")
    nodes = parse_count(least) if most in ("", least) else None
    min_nodes, tasks = leading_count(least), parse_count(written.get("tasks"))
    if tasks and tasks <= min_nodes:
        # Slurm gives a job no more nodes than tasks. It lowers the node count, with a warning.
        nodes = min_nodes = tasks
    return JobRequest(
        nodes=nodes,
        min_nodes=min_nodes or None,
        tasks=tasks,
        tasks_per_node=parse_count(written.get("tasks_per_node")),
        tasks_per_gpu=parse_count(written.get("tasks_per_gpu")),
        cpus_per_task=parse_count(written.get("cpus_per_task")),
        gpus=count_gpus("--gpus", written.get("gpus", "")),
        gpus_per_node=count_gpus(gpu_option, written.get("gpus_per_node", "")),
        gpus_per_task=count_gpus("--gpus-per-task", written.get("gpus_per_task", "")),
        is_exclusive="--exclusive" in options,
        is_array="--array" in options,
        written=written,
        options=options,
    ).completed()


def count_gpus(option: str, value: str) -> int | None:
    """Return how many GPUs the value of `--gres`, or of an option such as `--gpus-per-node`, asks for."""
    counts = [1 if _ONE_GPU.fullmatch(entry[-1]) else parse_count(entry[-1]) for entry in _gpu_entries(option, value)]
    if not counts or None in counts or UNKNOWN in value:
        return None
    return sum(filter(None, counts))


def _gpu_entries(option: str, value: str) -> list[list[str]]:
    """Return the fields of each `[TYPE:]COUNT` entry. In `--gres`, an entry starts with the resource's name."""
    entries = [each.removeprefix("gres/").removeprefix("gres:").split(":") for each in str(value).split(",")]
    return [entry for entry in entries if option != "--gres" or entry[0] == "gpu"]


def array_range(value: str) -> tuple[int, int] | None:
    """Return the lowest and the highest task id of `--array`, or None if the value cannot be read."""
    ids: list[int] = []
    for entry in value.partition("%")[0].split(","):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", entry)
        if not found or not (tasks := range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))):
            return None
        ids += [tasks[0], tasks[-1]]
    return min(ids), max(ids)


def requested_variables(request: JobRequest) -> dict[str, str]:
    """Return the job's variables that only repeat its request."""
    values = {name: value for option, name in _COPIED.items() if (value := request.options.get(option))}
    if "," in values.get("SLURM_JOB_PARTITION", ""):
        del values["SLURM_JOB_PARTITION"]  # Slurm chooses one of them.
    if origin := request.origin("tasks", "tasks_per_node", "tasks_per_gpu"):
        tasks = standing_for(str(request.tasks or UNKNOWN), origin)
        values |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), tasks)
    return values


def predicted_variables(request: JobRequest, is_batch: bool = True) -> dict[str, str]:
    """Return the variables that the job starts with, with UNKNOWN for each value that the cluster decides.

    A batch script runs as task 0 on the first node. The command of `salloc` is not a task.
    """
    values = dict.fromkeys(_IN_EVERY_JOB.split(), UNKNOWN) | requested_variables(request)
    if export := request.options.get("--export"):
        values["SLURM_EXPORT_ENV"] = export
    if request.nodes:
        nodes = standing_for(str(request.nodes), request.origin("nodes", "tasks") or "")
        values |= dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), nodes)
    if ids := array_range(request.options.get("--array") or ""):
        values |= {"SLURM_ARRAY_TASK_MIN": str(ids[0]), "SLURM_ARRAY_TASK_MAX": str(ids[1])}
    if is_batch:
        values |= dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID"), "0")
        if any(name.startswith(("--gpus", "--gres")) for name in request.options):
            values |= {"SLURM_GPUS_ON_NODE": request.granted_gpus or UNKNOWN, "CUDA_VISIBLE_DEVICES": UNKNOWN}
    return {name: UNKNOWN if "$" in value else value for name, value in values.items()}
