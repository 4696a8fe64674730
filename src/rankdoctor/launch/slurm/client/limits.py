"""Finds the limits of a partition, QOS or association that a job breaks by itself, whatever else is running."""

from collections.abc import Iterator

from rankdoctor.launch.slurm.client.values import UNLIMITED, format_amount
from rankdoctor.model.slurm_job import Capacity, Limits, Obstacle, Partition, SlurmJob, Topic

_SCOPES = {
    "MaxWall": "for one job",
    "MaxTRES": "for one job",
    "MaxTRESPerNode": "on one node",
    "MaxTRESPerUser": "for one user",
    "MaxTRESPerAccount": "for one account",
    "GrpTRES": "for all its jobs together",
    "MaxJobs": "at a time",
    "MaxJobsPerUser": "for one user",
    "MaxJobsPerAccount": "for one account",
    "GrpJobs": "at a time",
}
# A QOS overrides an association's limit of the same kind, which in these cases has another name.
_ASSOCIATION_NAMES = {"MaxJobsPerUser": "MaxJobs", "MaxSubmitJobsPerUser": "MaxSubmitJobs"}


def find_partition_obstacles(job: SlurmJob, partition: Partition, capacity: Capacity) -> Iterator[Obstacle]:
    """Yield what the partition's state, limits and access lists have against the job."""
    name = f"partition `{partition.name}`"
    if partition.state in ("DOWN", "INACTIVE"):
        yield Obstacle(
            topic="partition",
            effect="blocked",
            title=f"{name} starts no jobs at present",
            evidence=(f"{name} has State={partition.state}",),
            change="use another partition, or ask the site's administrators when it returns",
        )

    def obstacle(title: str, setting: str, change: str, excess: tuple[str, int, int] | None = None) -> Obstacle:
        evidence = (f"{name} has {setting}",)
        return Obstacle(topic="partition", effect="never", title=title, evidence=evidence, change=change, excess=excess)

    qos = (capacity.qos or {}).get(job.qos)
    exemptions = qos.flags if qos else frozenset()
    time, most_time = _least_time(job), partition.max_time
    if time and most_time is not None and time > most_time and "PartitionTimeLimit" not in exemptions:
        limit = format_amount("time", most_time)
        title = f"it asks for {format_amount('time', time)}, but {name} allows {limit}"
        change = f"ask for `--time={limit}` or less, or use another partition"
        yield obstacle(title, f"MaxTime={limit}", change, ("time", time, most_time))

    nodes = job.request.total.get("node", 1)
    asked = f"it asks for {format_amount('node', nodes)}"
    if partition.max_nodes is not None and nodes > partition.max_nodes and "PartitionMaxNodes" not in exemptions:
        change = f"ask for `--nodes={partition.max_nodes}` or fewer, or use another partition"
        title = f"{asked}, but {name} allows {partition.max_nodes}"
        yield obstacle(title, f"MaxNodes={partition.max_nodes}", change, ("node", nodes, partition.max_nodes))
    # A job may accept a range of node counts, so being below the minimum rests on Slurm's word.
    if nodes < partition.min_nodes and job.reason == "PartitionNodeLimit" and "PartitionMinNodes" not in exemptions:
        change = f"ask for `--nodes={partition.min_nodes}` or more, or use another partition"
        yield obstacle(f"{asked}, but {name} requires {partition.min_nodes}", f"MinNodes={partition.min_nodes}", change)

    # From 23.02 an account inherits its parent's access, so the lists alone do not settle it.
    for noun, setting, value, allowed, denied in (
        ("account", "Accounts", job.account, partition.allowed_accounts, partition.denied_accounts),
        ("QOS", "Qos", job.qos, partition.allowed_qos, partition.denied_qos),
    ):
        if not job.reason.lower().startswith((f"{noun.lower()}notallowed", f"job's {noun.lower()} not")):
            continue
        title = f"{name} does not accept the {noun} `{value}`"
        change = f"use another {noun} or another partition"
        if allowed is not None and value not in allowed:
            yield obstacle(title, f"Allow{setting}={','.join(allowed)}", change)
        elif value in denied:
            yield obstacle(title, f"Deny{setting}={','.join(denied)}", change)


def find_account_obstacles(job: SlurmJob, partition: Partition, capacity: Capacity) -> Iterator[Obstacle]:
    """Yield the limits of the job's QOS and association that it breaks, with Slurm's order of precedence."""
    settled: set[tuple[str, str]] = set()
    for topic, holder, limits in _list_holders(job, partition, capacity):
        for limit, amounts in limits.amounts.items():
            for resource, bound in amounts.items():
                key = (_ASSOCIATION_NAMES.get(limit, limit), resource)
                if key in settled:
                    continue
                # The limit on a group applies at every level of the account tree. Of any other, the first counts.
                if topic == "qos" or not limit.startswith("Grp"):
                    settled.add(key)
                if limit == "GrpTRESMins":
                    left = bound - limits.minutes_used.get(resource, 0)
                    yield from _judge_budget(job, capacity, topic, holder, resource, bound, left)
                elif found := _compare(job, partition, limit, resource, bound, holder):
                    title, change, asked = found
                    excess = (resource, asked, bound) if asked > bound else None
                    evidence = (f"{holder} has a {limit} of {format_amount(resource, bound)}",)
                    yield Obstacle(
                        topic=topic, effect="never", title=title, evidence=evidence, change=change, excess=excess
                    )


def _judge_budget(
    job: SlurmJob, capacity: Capacity, topic: Topic, holder: str, resource: str, budget: int, left: int
) -> Iterator[Obstacle]:
    """Yield an obstacle if the job needs more minutes of a resource than are left. Usage may decay or be reset."""
    count, time = job.request.total.get(resource, 0), _least_time(job) or 0
    needed = count * time // 60 if capacity.is_budget_reserved and time != UNLIMITED else 0
    # Every job is billed, but only Slurm knows by how much.
    if (left > 0 or not (count or resource == "billing")) and needed <= max(left, 0):
        return
    unit = {"cpu": "CPU", "gres/gpu": "GPU"}.get(resource, resource)
    has_left = f"{holder} has {max(left, 0)} {unit} minutes left"
    most_time = left // count * 60 if needed and left >= count else 0
    yield Obstacle(
        topic=topic,
        effect="never" if needed > budget or not budget else "blocked",
        title=f"it needs {needed} {unit} minutes, but {has_left}" if needed else has_left,
        evidence=(f"{holder} has a GrpTRESMins of {budget} {unit} minutes",),
        change="ask for less time, use another account, or apply for a larger budget",
        excess=("time", time, most_time) if most_time else None,
    )


def _least_time(job: SlurmJob) -> int | None:
    return job.request.minimum_time or job.request.time_limit


def _list_holders(job: SlurmJob, partition: Partition, capacity: Capacity) -> Iterator[tuple[Topic, str, Limits]]:
    every_qos = capacity.qos or {}
    names = [partition.qos, job.qos]
    if job.qos in every_qos and "OverPartQOS" in every_qos[job.qos].flags:
        names.reverse()
    for name in dict.fromkeys(names):
        if name in every_qos:
            yield "qos", f"QOS `{name}`", every_qos[name]

    associations = {(each.name, each.user, each.partition): each for each in capacity.associations or ()}
    own = associations.get((job.account, job.user, partition.name)) or associations.get((job.account, job.user, ""))
    if own:
        yield "association", f"account `{job.account}` (for user `{job.user}`)", own
    account = associations.pop((job.account, "", ""), None)
    while account:
        yield "association", f"account `{account.name}`", account
        account = associations.pop((account.parent, "", ""), None)


def _compare(
    job: SlurmJob, partition: Partition, limit: str, resource: str, bound: int, holder: str
) -> tuple[str, str, int] | None:
    """Return the title, the change and the amount that is asked for, if the job breaks a limit."""
    allowed = format_amount(resource, bound)
    if resource == "jobs":
        if bound:
            return None
        return (
            f"{holder} allows no {'' if 'Submit' in limit else 'running '}jobs",
            "use another QOS or account, or ask the site's administrators",
            0,
        )
    if resource == "time":
        time = _least_time(job)
        # A job with no `--time` is shown with its partition's maximum, and is cut down to the limit when it starts.
        is_default = time == partition.max_time and "MaxWall" not in job.reason and not job.request.is_time_given
        if not time or time <= bound or is_default:
            return None
        title = f"it asks for {format_amount('time', time)}, but {holder} allows {allowed}"
        return title, f"ask for `--time={allowed}` or less, or use another QOS or account", time

    asked = job.request.total.get(resource, 0)
    if limit == "MinTRES":
        # A job can be given more than it asks for, so this too rests on Slurm's word.
        if asked >= bound or not job.reason.startswith("QOSMin"):
            return None
        title = f"it asks for {format_amount(resource, asked)}, but {holder} requires {allowed}"
        return title, f"ask for at least {allowed}, or use another QOS", asked
    if limit == "MaxTRESPerNode":
        asked //= job.request.total.get("node") or 1
    is_default_memory = resource == "mem" and not job.request.least_memory and "Mem" not in job.reason
    if asked <= bound or is_default_memory:
        return None
    title = f"it asks for {format_amount(resource, asked)}, but {holder} allows {allowed} {_SCOPES[limit]}"
    return title, f"ask for at most {allowed}, or use another QOS or account", asked
