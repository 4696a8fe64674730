"""Finds out whether a partition has enough nodes of the kind that a job needs, and whether they are in service.

Each test is of something that the job certainly needs. Sockets, topology and reservations are not modelled, so a job
that passes may still not fit.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from rankdoctor.launch.mpi.hosts import node_set
from rankdoctor.launch.slurm.client.values import format_amount
from rankdoctor.model.slurm_job import Node, Obstacle, Partition, Request, SlurmJob

_MOST_NODES_QUOTED = 5


class _Need(NamedTuple):
    """Something that each node must have."""

    text: str
    is_met: Callable[[Node], bool]
    offer: str
    """What the partition has instead."""
    excess: tuple[str, int, int] | None = None
    """As for `Obstacle`, if none of the partition's nodes has enough."""


class _Lack(NamedTuple):
    resource: str
    needed: int
    available: int

    def describe(self, place: str) -> str:
        needed, available = format_amount(self.resource, self.needed), format_amount(self.resource, self.available)
        return f"it needs {needed}, but {place} has {available}"


def find_suitable_nodes(job: SlurmJob, partition: Partition, nodes: Mapping[str, Node]) -> list[Node]:
    """Return the partition's nodes that could be among the job's."""
    members = [nodes[name] for name in node_set(partition.nodes) if name in nodes]
    needs = list(_list_needs(job.request, partition, members)) if members else []
    listed = set(node_set(job.request.required_nodes))
    if len(listed) >= job.request.total.get("node", 1):
        members = [node for node in members if node.name in listed]
    return [node for node in members if all(need.is_met(node) for need in needs)]


def find_node_obstacles(job: SlurmJob, partition: Partition, nodes: Mapping[str, Node]) -> Iterator[Obstacle]:
    """Yield an obstacle if the partition's nodes cannot hold the job, or if too few of them are in service."""
    names = node_set(partition.nodes)
    # A reservation can reach beyond the partition, and a partition can gain nodes that Slurm does not list yet.
    if job.request.reservation or not names or any(name not in nodes for name in names):
        return
    members = [nodes[name] for name in names]
    request = job.request
    place = f"partition `{partition.name}`"
    count = request.total.get("node", 1)

    needs = list(_list_needs(request, partition, members))
    suitable = [node for node in members if all(question.is_met(node) for question in needs)]
    listed = node_set(request.required_nodes)
    # From 23.11, `--nodelist` may name more nodes than the job needs, and Slurm then chooses among them.
    required = set(listed) if len(listed) <= count else set()
    if not required and listed:
        suitable = [node for node in suitable if node.name in listed]

    if unfit := sorted(required - {node.name for node in suitable}):
        evidence = [
            f"{name} is not in {place}"
            if name not in names
            else f"{name} is not a node {next(question.text for question in needs if not question.is_met(nodes[name]))}"
            for name in unfit[:_MOST_NODES_QUOTED]
        ]
        yield _obstacle("never", "a node that it names cannot run it", evidence, "change `--nodelist`", unfit)
    elif lack := _find_lack(request, suitable):
        narrowing = [question for question in needs if not all(map(question.is_met, members))]
        kind = " and ".join(question.text for question in narrowing)
        title = lack.describe(place) + (f" when counting nodes {kind}" if kind else "")
        if kind and not suitable:
            title = f"{place} has no node {kind}"
        evidence = [
            f"{place} has {format_amount('node', len(members))} in all",
            *(question.offer for question in narrowing),
        ]
        excess = next((question.excess for question in narrowing if question.excess), (*lack,))
        obstacle = _obstacle("never", title, evidence, "ask for no more than that, or use another partition")
        yield replace(obstacle, excess=excess)
    else:
        out = [node for node in suitable if node.is_out_of_service]
        if named := [node for node in out if node.name in required]:
            title = "a node that it names is out of service"
            yield _out_of_service(title, named, "leave that node out of `--nodelist`")
        elif lack := _find_lack(request, [node for node in suitable if not node.is_out_of_service]):
            title = f"{lack.describe(place)} that it could use in service"
            yield _out_of_service(title, out, "ask for less, or use another partition")


def _obstacle(
    effect: Literal["never", "blocked"], title: str, evidence: Sequence[str], change: str, nodes: Sequence[str] = ()
) -> Obstacle:
    return Obstacle(
        topic="nodes", effect=effect, title=title, evidence=tuple(evidence), change=change, nodes=tuple(nodes)
    )


def _out_of_service(title: str, nodes: Sequence[Node], change: str) -> Obstacle:
    evidence = [f"{node.name} is {node.state}: {node.reason or 'no reason is given'}" for node in nodes]
    if len(evidence) > _MOST_NODES_QUOTED:
        evidence[_MOST_NODES_QUOTED:] = [f"{len(nodes)} nodes are out of service in all"]
    change += "; otherwise it waits until the site's administrators return nodes to service"
    return _obstacle("blocked", title, evidence, change, [node.name for node in nodes])


def _amount_on(node: Node, resource: str) -> int:
    return {"node": 1, "cpu": node.cpus, "mem": node.memory}.get(resource, node.gres.get(resource, 0))


def _list_needs(request: Request, partition: Partition, members: Sequence[Node]) -> Iterator[_Need]:
    def at_least(resource: str, amount: int) -> _Need:
        def usable(node: Node) -> int:
            if resource == "cpu" and partition.max_cpus_per_node is not None:
                return min(node.cpus, partition.max_cpus_per_node)
            return _amount_on(node, resource)

        most = max(map(usable, members))
        offer = f"the most that one of its nodes offers is {format_amount(resource, most)}"
        text = f"with {format_amount(resource, amount)}"
        return _Need(
            text, lambda node: usable(node) >= amount, offer, (resource, amount, most) if most < amount else None
        )

    amounts = {"cpu": request.cpus_per_node, "mem": request.least_memory, **request.gres_per_node}
    yield from (at_least(resource, amount) for resource, amount in amounts.items() if amount)

    if alternatives := _parse_constraint(request.features):
        offered = ", ".join(sorted({feature for node in members for feature in node.features})) or "none"
        yield _Need(
            f"with the features `{request.features}`",
            lambda node: any(features <= node.features for features in alternatives),
            f"the features of its nodes are: {offered}",
        )
    if excluded := set(node_set(request.excluded_nodes)):
        offer = f"the job excludes {request.excluded_nodes}"
        yield _Need("outside `--exclude`", lambda node: node.name not in excluded, offer)


def _parse_constraint(text: str) -> list[set[str]]:
    """Return the sets of features of which each node needs one, or none for an expression that is not modelled.

    Counts, parentheses and a mix of `&` and `|` are not modelled. Brackets only make `|` stricter.
    """
    if re.fullmatch(r"[\w.=-]+([&,][\w.=-]+)*", text):
        return [set(re.split("[&,]", text))]
    if re.fullmatch(r"\[?[\w.=-]+(\|[\w.=-]+)+\]?", text):
        return [{feature} for feature in text.strip("[]").split("|")]
    return []


def _find_lack(request: Request, nodes: Sequence[Node]) -> _Lack | None:
    """Return what is needed and what there is, for the first resource of which the nodes together have too little."""
    for resource, needed in ({"node": 1} | request.total).items():
        is_counted = resource in ("node", "cpu") or resource.startswith("gres/gpu")
        # With no request for memory, the total is only Slurm's guess from one of the nodes.
        if is_counted or (resource == "mem" and request.least_memory):
            available = sum(_amount_on(node, resource) for node in nodes)
            # Slurm tracks GPU memory and utilisation under names like a GPU's, but no node lists them.
            if available < needed and resource not in ("gres/gpumem", "gres/gpuutil"):
                return _Lack(resource, needed, available)
    return None
