"""Asks about the cluster itself: its configuration, nodes, partitions and limits."""

import re
from collections.abc import Mapping

from rankdoctor.launch.slurm.client.commands import Slurm, present
from rankdoctor.launch.slurm.client.values import MEBIBYTE, parse_count, parse_duration, parse_gres, parse_resources
from rankdoctor.model.slurm_job import Limits, Node, Partition, Resources

_NODE_FIELDS = ("NodeList", "NodeAddr", "StateLong", "CPUs", "Memory", "Features", "Gres", "Reason")
_ASSOCIATION_LIMITS = ("MaxWall", "MaxTRES", "MaxTRESPerNode", "GrpTRES", "MaxJobs", "GrpJobs")
_QOS_LIMITS = (
    *("MaxWall", "MaxTRES", "MaxTRESPerNode", "MaxTRESPerUser", "MaxTRESPerAccount", "GrpTRES", "MinTRES"),
    *("MaxJobsPerUser", "MaxJobsPerAccount", "GrpJobs"),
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
    fields = ("Account", "User", "Partition", "ParentName", *_ASSOCIATION_LIMITS)
    rows = [
        row
        for name in (user, "")
        for row in _show(slurm, ["association", "where", f"Clusters={cluster}", f"Users={name}"], fields)
        if row["User"] == name
    ]
    return tuple(
        Limits(
            name=row["Account"],
            user=row["User"],
            partition=row["Partition"],
            parent=row["ParentName"],
            amounts=_amounts(row, _ASSOCIATION_LIMITS),
        )
        for row in rows
    )


def _show(slurm: Slurm, entity: list[str], fields: tuple[str, ...]) -> list[dict[str, str]]:
    output = slurm.ask("sacctmgr", "--noheader", "--parsable2", "show", *entity, f"format={','.join(fields)}")
    rows = (line.split("|") for line in output.splitlines())
    return [dict(zip(fields, values, strict=True)) for values in rows if len(values) == len(fields)]


def _amounts(row: Mapping[str, str], limits: tuple[str, ...]) -> dict[str, Resources]:
    amounts = {}
    for limit in limits:
        if "TRES" in limit:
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
