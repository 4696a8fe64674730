"""Asks for a World's trial connections, and reads what became of each."""

from typing import Literal, NamedTuple

from rankdoctor.analysis.trials.imports import import_fails, import_trials
from rankdoctor.analysis.trials.process_groups import World, first_rank, worlds
from rankdoctor.engine.context import Ask, JobContext
from rankdoctor.model.report import Unchecked
from rankdoctor.model.trials import TryConnections

Role = Literal["master", "peer"]
WHAT = {"master": "connections to the job's master address", "peer": "connections between the hosts"}


class Link(NamedTuple):
    role: Role
    source: str
    target: str
    address: str
    port: int
    error: str
    """Empty when it was made."""


class Links(NamedTuple):
    world: World
    asks: list[Ask]
    ready: bool = False
    """All that there is to try before an all-reduce has been tried."""
    tried: tuple[Link, ...] = ()
    gaps: tuple[Unchecked, ...] = ()

    def failed(self, role: Role) -> list[Link]:
        return [link for link in self.tried if link.role == role and link.error]


def links(context: JobContext) -> list[Links]:
    return [_links(each) for each in context.cached(worlds) if isinstance(each, World)]


def _links(world: World) -> Links:
    first, asks = world.hosts[0], world.preparations()
    hosts = first.context.hosts_of_launch(world.group.launch)
    # The imports come first: a failed one would explain a failed all-reduce, and they warm the file caches.
    if asks or any(host.pending(*import_trials(host.view.facts)) for host in hosts):
        return Links(world, asks)
    if any(map(import_fails, hosts)):
        return Links(world, [], gaps=(world.unchecked("a trial all-reduce", "the failed import would stop it"),))
    if len(world.hosts) == 1:
        return Links(world, [], ready=True)
    endpoints = [(host, endpoint) for host in world.hosts if (endpoint := world.endpoint(host))]
    if len(endpoints) < len(world.hosts):
        return Links(world, [], True, gaps=(world.unchecked(WHAT["peer"], "not every host told its addresses"),))
    ring = tuple((first_rank(host), endpoint.port, (*world.addresses(host),)) for host, endpoint in endpoints)
    gaps, master = [], None
    if unnamed := tuple(world.host_of[rank] for rank, _, addresses in ring if not addresses):
        # With Debian's 127.0.1.1 for the host's own name, MPI and NCCL pick an interface by themselves.
        why = "neither its name nor a *_SOCKET_IFNAME gives an address that another host could call"
        gaps.append(Unchecked("connections to the host's own address", why, unnamed, required=not world.stacks))
    if world.master:
        owners = (host for host, endpoint in endpoints if endpoint.is_master)
        if server := next(owners, None) if world.master.any_host else first:
            master = (first_rank(server), world.master.address, world.master.port)
        else:
            gaps.append(world.unchecked(WHAT["master"], "the rendezvous endpoint is not one of the job's hosts"))
    question = TryConnections(world.convention.rank[0], ring, master)
    if (course := first.view.answer(question)) is None:
        return Links(world, [Ask(host.group, host.view, question) for host in world.hosts])

    listening = {(each.rank, each.values["role"]) for each in course.events if each.kind == "listening"}
    latest: dict[tuple[object, ...], Link] = {}
    for each in course.events:
        if each.kind == "link" and (each.values["to"], each.values["role"]) in listening:
            role, to, address, port = (each.values[name] for name in ("role", "to", "address", "port"))
            latest[each.rank, role, to, address] = Link(role, each.host, world.host_of[to], address, port, each.text)
        elif each.kind in ("unable", "error"):
            why = f"the trial could not listen on {each.text}" if each.kind == "unable" else each.text
            gaps.append(Unchecked(WHAT[each.values.get("role", "peer")], why, (each.host,), required=True))
    over = {each.rank for each in course.events if each.kind == "over"}
    if silent := tuple(world.host_of[rank] for rank, _, _ in ring if rank not in over):
        gaps.append(Unchecked(WHAT["peer"], "the trial did not get that far there in time", silent, required=True))
    # Only a launch that has run its course shows that every listener was up while the others still tried.
    tried = tuple(link for link in latest.values() if not link.error or not silent)
    return Links(world, [], True, tried, tuple(gaps))
