"""Works out from a job's options the record that Slurm would make of it."""

import re
from collections.abc import Mapping, Sequence

from rankdoctor.launch.mpi.hosts import node_set
from rankdoctor.launch.slurm.client.values import MEBIBYTE, UNLIMITED, parse_amount, parse_gres
from rankdoctor.launch.slurm.request import read_request
from rankdoctor.launch.slurm.submission import Submission, Values
from rankdoctor.model.slurm_job import Attempt, Capacity, Request, Resources, SlurmJob
from rankdoctor.text.counts import divide_up, parse_count


def plan_job(submission: Submission, capacity: Capacity, settings: Mapping[str, str], partition: str) -> SlurmJob:
    """Return the pending job, with the site's defaults filled in. `partition` is the one that a trial chose, if any."""
    options = submission.options
    partitions = [each for each in (options.get("--partition") or "").split(",") if each]
    if partition and partition not in partitions:
        partitions = [partition]
    partitions = partitions or [each.name for each in (capacity.partitions or {}).values() if each.is_default]
    own = [each for each in capacity.associations or () if each.user and each.partition in ("", *partitions)]
    account = (options.get("--account") or next((each.name for each in own if each.is_default), "")).lower()
    association = max((each for each in own if each.name == account), key=lambda each: each.partition, default=None)
    chosen = [each for each in (capacity.partitions or {}).values() if each.name in partitions]
    names = {name for each in chosen for name in node_set(each.nodes)}
    sizes = [node.cpus for node in (capacity.nodes or {}).values() if node.name in names]
    return SlurmJob(
        id="",
        raw_id=0,
        name="",
        user=submission.user,
        uid=0,
        account=account,
        qos=(options.get("--qos") or (association.default_qos if association else "")).lower(),
        partitions=tuple(partitions),
        phase="pending",
        request=_request(options, sizes, counts_memory="MEMORY" in settings.get("SelectTypeParameters", "")),
        attempts=(Attempt(state="PENDING"),),
    )


def _request(options: Values, node_cpus: Sequence[int], counts_memory: bool) -> Request:
    """Return the least that the job needs. Slurm may round it up to whole cores or nodes."""
    job = read_request(options)
    nodes, cpus_per_task = job.nodes or job.min_nodes or 1, job.cpus_per_task or 1
    tasks = job.tasks or nodes * (job.tasks_per_node or 1)
    # With `--ntasks`, `--ntasks-per-node` is only a maximum.
    tasks_per_node = divide_up(tasks, job.nodes) if job.nodes else 1
    if job.tasks_per_node and "tasks" not in job.written:
        tasks_per_node = job.tasks_per_node
    if "--overcommit" in options:
        tasks, tasks_per_node = nodes, 1
    if not job.nodes and 0 < tasks * cpus_per_task <= sum(node_cpus):
        nodes = max(nodes, divide_up(tasks * cpus_per_task, max(node_cpus)))
    gres = _gres_per_node(options)
    total = {"node": nodes, "cpu": tasks * cpus_per_task, **{name: nodes * count for name, count in gres.items()}}
    if gpus := job.gpus or (job.gpus_per_task or 0) * tasks:
        total["gres/gpu"] = gpus
        gres.setdefault("gres/gpu", divide_up(gpus, job.nodes) if job.nodes else job.gpus_per_task or 1)
    cpus_per_node = max(tasks_per_node * cpus_per_task, parse_count(options.get("--mincpus")) or 0)
    per_node, per_cpu = parse_memory(options.get("--mem")), parse_memory(options.get("--mem-per-cpu"))
    if per_node and per_cpu:
        per_node = per_cpu = 0  # One displaces the other.
    if per_node or per_cpu:
        total["mem"] = per_node * nodes or per_cpu * total["cpu"]
    if per_cpu and not counts_memory:
        del total["mem"]
    return Request(
        total=total,
        time_limit=parse_time_limit(options.get("--time") or ""),
        is_time_given="--time" in options,
        minimum_time=parse_time_limit(options.get("--time-min") or ""),
        cpus_per_node=cpus_per_node,
        least_memory=per_node or per_cpu * (cpus_per_node if counts_memory else 1),
        gres_per_node=gres,
        features=options.get("--constraint") or "",
        required_nodes=_host_list(options.get("--nodelist")),
        excluded_nodes=_host_list(options.get("--exclude")),
        reservation=options.get("--reservation") or "",
    )


def _gres_per_node(options: Values) -> Resources:
    entries = [each for each in (options.get("--gres") or "").split(",") if each and each.lower() != "none"]
    entries += [f"gpu:{each}" for each in (options.get("--gpus-per-node") or "").split(",") if each]
    return parse_gres(",".join(entries))


def parse_memory(text: str | None) -> int:
    """Return the bytes in a value of `--mem`, or 0."""
    return parse_amount((text or "").upper().removesuffix("B"), MEBIBYTE) or 0


def _host_list(text: str | None) -> str:
    """Return a list of nodes, or nothing for the name of a file that holds one."""
    return "" if not text or "/" in text else text


def parse_time_limit(text: str) -> int | None:
    """Return the seconds in a value of `--time`, rounded up to whole minutes as Slurm rounds them."""
    if text.lower() in ("unlimited", "infinite", "-1"):
        return UNLIMITED
    found = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text)
    if not found:
        return None
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return divide_up(seconds, 60) * 60 or UNLIMITED
