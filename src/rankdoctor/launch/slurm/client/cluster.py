"""Asks about the cluster itself: its configuration, nodes, partitions and limits."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from rankdoctor.launch.slurm.client.commands import Slurm, present
from rankdoctor.launch.slurm.client.values import MEBIBYTE, parse_count, parse_duration, parse_gres, parse_resources
from rankdoctor.model.slurm_job import Capacity, Limits, Node, Partition, Resources

_NODE_FIELDS = (
    "NodeList",
    "NodeAddr",
    "StateLong",
    "CPUs",
    "Threads",
    "Sockets",
    "Memory",
    "Features",
    "Gres",
    "Reason",
)
_ASSOCIATION_LIMITS = (
    "MaxSubmitJobs",
    "GrpSubmitJobs",
    "GrpTRESMins",
    "MaxWall",
    "MaxTRES",
    "MaxTRESPerNode",
    "GrpTRES",
    "MaxJobs",
    "GrpJobs",
)
_QOS_LIMITS = (
    *("MaxWall", "MaxTRES", "MaxTRESPerNode", "MaxTRESPerUser", "MaxTRESPerAccount", "GrpTRES", "MinTRES"),
    *("MaxJobsPerUser", "MaxJobsPerAccount", "GrpJobs"),
    *("MaxSubmitJobsPerUser", "MaxSubmitJobsPerAccount", "GrpSubmitJobs", "GrpTRESMins"),
)


def read_capacity(slurm: Slurm, user: str, settings: Mapping[str, str] | None = None) -> Capacity:
    """Return what a user's job is measured against. `settings` are the controller's, if they have been read."""
    capacity = Capacity(partitions=None, nodes=None, qos=None, associations=None)
    with slurm.learning("the partitions' limits"):
        capacity = replace(capacity, partitions=read_partitions(slurm))
    with slurm.learning("the nodes' sizes and states"):
        capacity = replace(capacity, nodes=read_nodes(slurm))
    with slurm.learning("the limits of the job's QOS and account"):
        settings = settings or read_configuration(slurm)
        if "slurmdbd" not in settings.get("AccountingStorageType", ""):
            return replace(capacity, qos={}, associations=())
        # A QOS's flags exempt a job from its partition's limits, even where the QOS's own limits are not enforced.
        is_enforced = "limits" in settings.get("AccountingStorageEnforce", "")

        def in_force(limits: Limits) -> Limits:
            return limits if is_enforced else replace(limits, amounts={})

        capacity = replace(capacity, qos={name: in_force(each) for name, each in read_qos(slurm).items()})
        associations = read_associations(slurm, settings.get("ClusterName", ""), user)
        is_safe = "safe" in settings.get("AccountingStorageEnforce", "")
        capacity = replace(capacity, associations=tuple(map(in_force, associations)), is_budget_reserved=is_safe)
    with slurm.learning("what is left of the job's budget"):
        return _with_usage(slurm, capacity)
    return capacity


def _with_usage(slurm: Slurm, capacity: Capacity) -> Capacity:
    """Add what has been used of the budgets that apply to the user. Most sites have none, and are not asked."""
    associations, every_qos = capacity.associations or (), capacity.qos or {}
    parents = {each.name: each.parent for each in associations if not each.user}
    accounts = [each.name for each in associations if each.user]
    for name in accounts:
        if parents.get(name) and parents[name] not in accounts:
            accounts.append(parents[name])
    holders = [*(each for each in associations if each.name in accounts), *every_qos.values()]
    if not accounts or not any(each.amounts.get("GrpTRESMins") for each in holders):
        return capacity
    output = slurm.ask(
        "scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos", f"accounts={','.join(accounts)}"
    )
    used = {}
    for start, listed in re.findall(r"(?m)^(.*?) GrpTRESMins=(\S+)", output):
        fields = dict(re.findall(r"\b(QOS|Account|UserName|Partition)=([^\s(]*)", start))
        key = tuple(fields.get(name, "") for name in ("QOS", "Account", "UserName", "Partition"))
        used[key] = {name: int(minutes) for name, minutes in re.findall(r"([^,=]+)=\w+\((\d+)\)", listed)}
    return replace(
        capacity,
        qos={name: replace(each, minutes_used=used.get((name, "", "", ""), {})) for name, each in every_qos.items()},
        associations=tuple(
            replace(each, minutes_used=used.get(("", each.name, each.user, each.partition), {}))
            for each in associations
        ),
    )


def read_configuration(slurm: Slurm) -> dict[str, str]:
    """Return the controller's settings, with `SLURM_VERSION` among them."""
    return parse_configuration(slurm.ask("scontrol", "show", "config"))


def parse_configuration(text: str) -> dict[str, str]:
    """Parse the output of `scontrol show config`."""
    return {name: present(value.strip()) for name, value in re.findall(r"(?m)^(\w+) *=(.*)$", text)}


def read_nodes(slurm: Slurm, names: str | None = None) -> dict[str, Node]:
    """Return the nodes in a folded list, or all of them. Slurm may hide cloud nodes that are powered down."""
    selection = [f"--nodes={names}"] if names else []
    rows = slurm.table("sinfo", _NODE_FIELDS, "--all", "--Node", "--noconvert", *selection)
    return {
        row["NodeList"]: Node(
            name=row["NodeList"],
            address=row["NodeAddr"],
            state=row["StateLong"],
            reason="" if row["Reason"] == "none" else row["Reason"],
            cpus=parse_count(row["CPUs"]) or 0,
            threads_per_core=parse_count(row["Threads"]) or 1,
            sockets=parse_count(row["Sockets"]) or 1,
            memory=(parse_count(row["Memory"]) or 0) * MEBIBYTE,
            features=frozenset(_names(row["Features"])),
            gres=parse_gres(row["Gres"]),
        )
        for row in rows
    }


def read_partitions(slurm: Slurm) -> dict[str, Partition]:
    """Return every partition, hidden ones included."""
    partitions = {}
    for line in slurm.ask("scontrol", "--all", "--oneliner", "show", "partition").splitlines():
        if not line.startswith("PartitionName="):
            continue
        fields = {name: present(value) for name, value in re.findall(r"(?<!\S)(\w+)=(\S*)", line)}
        partitions[fields["PartitionName"]] = Partition(
            name=fields["PartitionName"],
            state=fields.get("State", "UP"),
            is_default=fields.get("Default") == "YES",
            is_exclusive=fields.get("OverSubscribe") == "EXCLUSIVE" or fields.get("Exclusive") in ("NODE", "TOPO"),
            nodes=fields.get("Nodes", ""),
            max_time=parse_duration(fields.get("MaxTime", "")),
            min_nodes=parse_count(fields.get("MinNodes", "")) or 0,
            max_nodes=parse_count(fields.get("MaxNodes", "")),
            max_cpus_per_node=parse_count(fields.get("MaxCPUsPerNode", "")),
            qos=fields.get("QoS", ""),
            allowed_accounts=_allowed(fields.get("AllowAccounts", "ALL")),
            denied_accounts=_names(fields.get("DenyAccounts", "")),
            allowed_qos=_allowed(fields.get("AllowQos", "ALL")),
            denied_qos=_names(fields.get("DenyQos", "")),
        )
    return partitions


def read_qos(slurm: Slurm) -> dict[str, Limits]:
    """Return the limits of every QOS."""
    return {
        row["Name"]: Limits(name=row["Name"], flags=frozenset(_names(row["Flags"])), amounts=_amounts(row, _QOS_LIMITS))
        for row in _show(slurm, ["qos"], ("Name", "Flags", *_QOS_LIMITS))
    }


def read_associations(slurm: Slurm, cluster: str, user: str) -> tuple[Limits, ...]:
    """Return the limits of a user's associations, and those of every account, since a parent's limits count too."""
    fields = ("Account", "User", "Partition", "ParentName", "DefaultQOS", "QOS", *_ASSOCIATION_LIMITS)
    own = _show(
        slurm, ["user", "withassoc", "where", f"Clusters={cluster}", f"Names={user}"], (*fields, "DefaultAccount")
    )
    accounts = _show(slurm, ["association", "where", f"Clusters={cluster}", "Users="], fields)
    return tuple(
        Limits(
            name=row["Account"],
            user=row["User"],
            partition=row["Partition"],
            parent=row["ParentName"],
            is_default=row["Account"] == row.get("DefaultAccount"),
            default_qos=row["DefaultQOS"] or (row["QOS"] if len(_names(row["QOS"])) == 1 else "normal"),
            allowed_qos=_names(row["QOS"]),
            amounts=_amounts(row, _ASSOCIATION_LIMITS),
        )
        for name, rows in ((user, own), ("", accounts))
        for row in rows
        if row["User"] == name and row["Account"]
    )


def _show(slurm: Slurm, entity: list[str], fields: tuple[str, ...]) -> list[dict[str, str]]:
    output = slurm.ask("sacctmgr", "--noheader", "--parsable2", "show", *entity, f"format={','.join(fields)}")
    rows = (line.split("|") for line in output.splitlines())
    return [dict(zip(fields, values, strict=True)) for values in rows if len(values) == len(fields)]


def _amounts(row: Mapping[str, str], limits: tuple[str, ...]) -> dict[str, Resources]:
    amounts = {}
    for limit in limits:
        if limit == "GrpTRESMins":
            # Memory is budgeted in megabyte-minutes, which nothing here compares.
            amounts[limit] = {name: count for name, count in parse_resources(row[limit]).items() if name != "mem"}
        elif "TRES" in limit:
            amounts[limit] = parse_resources(row[limit])
        elif (seconds := parse_duration(row[limit])) is not None:
            amounts[limit] = {"time": seconds}
        elif (jobs := parse_count(row[limit])) is not None:
            amounts[limit] = {"jobs": jobs}
    return amounts


def _names(text: str) -> tuple[str, ...]:
    return tuple(name for name in text.split(",") if name)


def _allowed(text: str) -> tuple[str, ...] | None:
    return None if text in ("ALL", "") else _names(text)
