"""Requests a process group's trial connections, and reads the result of each."""

from typing import Literal, NamedTuple

from rankdoctor.analysis.trials.imports import import_fails, import_trials
from rankdoctor.analysis.trials.process_groups import ProcessGroup, first_rank, process_groups
from rankdoctor.engine.context import Ask, JobContext
from rankdoctor.model.report import Unchecked
from rankdoctor.model.trials import TryConnections

Role = Literal["master", "peer"]
WHAT = {"master": "connections to the job's master address", "peer": "connections between the hosts"}


class Connection(NamedTuple):
    """One attempt to connect from one host to another."""

    role: Role
    source: str
    target: str
    address: str
    port: int
    error: str
    """This is empty if the connection succeeded."""


class ConnectionTrial(NamedTuple):
    """The state of a process group's trial connections: the questions still to ask, or the results."""

    process_group: ProcessGroup
    asks: list[Ask]
    ready: bool = False
    """Every trial that must precede the all-reduce has finished."""
    tried: tuple[Connection, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()

    def failed(self, role: Role) -> list[Connection]:
        return [connection for connection in self.tried if connection.role == role and connection.error]


def connection_trials(context: JobContext) -> list[ConnectionTrial]:
    return [_connection_trial(each) for each in context.cached(process_groups) if isinstance(each, ProcessGroup)]


def _connection_trial(process_group: ProcessGroup) -> ConnectionTrial:
    first, asks = process_group.hosts[0], process_group.pending_questions()
    hosts = first.context.hosts_of_launch(process_group.group.launch)
    # The imports come first: a failed one would explain a failed all-reduce, and they warm the file caches.
    if asks or any(host.pending(*import_trials(host.view.facts)) for host in hosts):
        return ConnectionTrial(process_group, asks)
    if any(map(import_fails, hosts)):
        return ConnectionTrial(
            process_group,
            [],
            unchecked=(process_group.unchecked("a trial all-reduce", "the failed import would stop it"),),
        )
    if len(process_group.hosts) == 1:
        return ConnectionTrial(process_group, [], ready=True)
    endpoints = [(host, endpoint) for host in process_group.hosts if (endpoint := process_group.endpoint(host))]
    if len(endpoints) < len(process_group.hosts):
        return ConnectionTrial(
            process_group,
            [],
            True,
            unchecked=(process_group.unchecked(WHAT["peer"], "not every host reported its addresses"),),
        )
    ring = tuple((first_rank(host), endpoint.port, (*process_group.addresses(host),)) for host, endpoint in endpoints)
    unchecked, master = [], None
    if unnamed := tuple(process_group.host_of[rank] for rank, _, addresses in ring if not addresses):
        # With Debian's 127.0.1.1 for the host's own name, MPI and NCCL pick an interface by themselves.
        why = "neither its name nor a *_SOCKET_IFNAME gives an address that another host could connect to"
        unchecked.append(
            Unchecked("connections to the host's own address", why, unnamed, required=not process_group.stacks)
        )
    if process_group.master:
        candidates = (host for host, endpoint in endpoints if endpoint.is_master)
        if server := next(candidates, None) if process_group.master.any_host else first:
            master = (first_rank(server), process_group.master.address, process_group.master.port)
        else:
            unchecked.append(
                process_group.unchecked(WHAT["master"], "the rendezvous endpoint is not one of the job's hosts")
            )
    question = TryConnections(process_group.convention.rank[0], ring, master)
    if (log := first.view.answer(question)) is None:
        return ConnectionTrial(process_group, [Ask(host.group, host.view, question) for host in process_group.hosts])

    listening = {(each.rank, each.values["role"]) for each in log.events if each.kind == "listening"}
    latest: dict[tuple[object, ...], Connection] = {}
    for each in log.events:
        if each.kind == "link" and (each.values["to"], each.values["role"]) in listening:
            role, to, address, port = (each.values[name] for name in ("role", "to", "address", "port"))
            latest[each.rank, role, to, address] = Connection(
                role, each.host, process_group.host_of[to], address, port, each.text
            )
        elif each.kind in ("unable", "error"):
            why = f"the trial could not listen on {each.text}" if each.kind == "unable" else each.text
            unchecked.append(Unchecked(WHAT[each.values.get("role", "peer")], why, (each.host,), required=True))
    finished = {each.rank for each in log.events if each.kind == "over"}
    if silent := tuple(process_group.host_of[rank] for rank, _, _ in ring if rank not in finished):
        unchecked.append(
            Unchecked(WHAT["peer"], "the trial timed out there before its connections finished", silent, required=True)
        )
    # A failure counts only if every host finished, since only then was each listener up throughout.
    tried = tuple(connection for connection in latest.values() if not connection.error or not silent)
    return ConnectionTrial(process_group, [], True, tried, tuple(unchecked))
