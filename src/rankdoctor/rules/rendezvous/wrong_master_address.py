"""The rendezvous address does not belong to the host that listens.

You will have seen the job hang at its start, and then:

    The client socket has timed out after 600000ms while trying to connect to (gpu02, 29500).

Rank 0, or the agent with node rank 0, opens the store on its own host, whatever the address says. The address may name
another of the job's hosts, or may be `$(hostname)` expanded on the login node or on each node. It may also be left over
from an earlier allocation, or resolve differently from host to host.

    mpirun -H a,b -x MASTER_ADDR=b ...            # before
    mpirun -H a,b -x MASTER_ADDR=10.0.0.1 ...     # after

With `--rdzv_backend=c10d`, the agent that recognises the endpoint as its own host opens the store. An agent compares
the endpoint only with its host name and what that resolves to. So if the endpoint is an IP address, no agent may match.

An address that belongs to none of the job's hosts gives a warning, since NAT or a service may forward it.

In a job file, the fault is reported if shell text that runs on every node takes the address from `hostname`, or if a
multi-node job gives its whole node list as the address.
"""

from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line
from rankdoctor.analysis.rendezvous.find import ADDRESS, Rendezvous, find_rendezvous
from rankdoctor.analysis.rendezvous.fixes import address_fixes
from rankdoctor.analysis.rendezvous.job_file_values import find_node_list_addresses, find_per_node_values
from rankdoctor.analysis.rendezvous.routes import (
    Route,
    address_owners,
    addresses,
    has_address,
    hosts_c10d_store,
    names_question,
    parse_address,
    pending_lookups,
    resolver_answer,
    routes,
)
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.interfaces import Interfaces
from rankdoctor.model.report import Fix, Severity

STAGE = Stage.CONNECT
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from _judge_job_files(context)
        return
    for rendezvous in find_rendezvous(context):
        if pending_lookups(rendezvous) or not (known := [each for each in routes(rendezvous) if each.lookup.addresses]):
            continue
        server = rendezvous.server.host if rendezvous.server else None
        if rendezvous.kind == "c10d":
            yield from _check_c10d(rendezvous, known)
        elif server:
            yield from _check_routes(rendezvous, server, known)
        elif not all(route.is_loopback for route in known):
            why = "no single first node is among those that this line starts"
            yield known[0].participant.host.unchecked("whether the rendezvous address is the first node's", why, False)


def _check_routes(rendezvous: Rendezvous, server: HostContext, known: list[Route]) -> Iterator[Outcome]:
    """Check that the address leads every participant to the server's host."""
    server_name, hosts_by_address = server.view.host, address_owners(rendezvous.hosts.values())
    wrong: list[tuple[Route, str | None]] = []
    for route in known:
        host = route.participant.host
        holders = [hosts_by_address.get(parse_address(each), []) for each in route.lookup.addresses]
        if host.name == server_name:
            right = has_address(host, route.lookup.addresses)
        else:
            right = any(server_name in hosts and host.name not in hosts for hosts in holders)
        if right:
            yield host.passed("the rendezvous address")
        elif not route.is_loopback and Interfaces() in server.view.answers:
            other = host.name if has_address(host, route.lookup.addresses) else None
            wrong.append((route, other or next((hosts[0] for hosts in holders if hosts), _login_node(route))))
    if not wrong:
        return
    fixes = tuple(address_fixes(rendezvous, wrong[0][0].participant))
    names = {route.participant.address for route in known}
    varies = len(names) == 1 and len(wrong) < sum(not route.is_loopback for route in known)
    shown = f"the rendezvous address `{known[0].participant.address}`" if len(names) == 1 else "the rendezvous address"
    own = ", ".join(address.text for _, address in addresses(server)[:4]) or "no address but loopback"
    for route, owner in wrong:
        host = route.participant.host
        whose = f"belongs to {owner}" if owner else "is on no interface of the hosts that answered"
        if varies:
            title = f"{shown} resolves differently from host to host"
        else:
            title = f"{shown} {'is not' if owner else 'does not seem to be'} that of the first node, {server_name}"
        finding = build_finding(
            "rendezvous",
            rendezvous.severity if owner else "warning",
            title,
            [
                *rendezvous.origin_evidence(route.participant, ADDRESS),
                host.evidence(f"{route.as_subject} {whose}"),
                server.evidence(f"the store listens on {server_name}, which has {own}"),
            ],
            fixes,
            confidence="confirmed" if owner and rendezvous.certain else "likely",
            subject=ADDRESS,
            at=route.participant.place(ADDRESS),
        )
        yield host.report(finding)


def _login_node(route: Route) -> str | None:
    """Describe the login node if the address names it and no rank runs there, or else return None."""
    context, address = route.participant.host.context, route.participant.address or ""
    login = context.shell.host
    if parse_address(address) or address.partition(".")[0] != login.partition(".")[0]:
        return None
    if any(each.view.host == login for each in context.hosts):
        return None
    return f"{login}, where the command is started and no rank runs"


def _check_c10d(rendezvous: Rendezvous, known: list[Route]) -> Iterator[Outcome]:
    """Check that some agent recognises the endpoint as its own host, and that the other agents reach it."""
    first = known[0].participant
    assert rendezvous.agent
    if not rendezvous.is_complete or "is_host" in (
        rendezvous.agent.elastic_config(first.host.view.env).value("rdzv_conf") or ""
    ):
        return
    if pending := [ask for route in known for ask in route.participant.host.pending(names_question(first.host))]:
        yield from pending
        return
    hosting = [hosts_c10d_store(route) for route in known]
    if server := next((route.participant.host for route, hosts in zip(known, hosting, strict=True) if hosts), None):
        yield from _check_routes(rendezvous, server, known)
    elif None not in hosting and len(known) == len(rendezvous.participants):
        intended = next((route for route in known if has_address(route.participant.host, route.lookup.addresses)), None)
        route = intended or known[0]
        host, answer = route.participant.host, resolver_answer(route.participant.host)
        own = ", ".join(answer.own.addresses if answer else ()) or "nothing"
        why = (
            f"belongs to {host.name}, but the agent compares it with the host's own name, which resolves to {own}"
            if intended
            else "is on none of the hosts, so the job waits unless a store already runs there"
        )
        # An additional node of an elastic job joins a store that runs elsewhere.
        sure = intended or (
            _login_node(route) and ":" not in (rendezvous.agent.elastic_config(host.view.env).value("nnodes") or "")
        )
        finding = build_finding(
            "rendezvous",
            "error" if sure else "warning",
            f"no agent recognises the rendezvous endpoint `{first.address}` as its own host, so none opens the store",
            [*rendezvous.origin_evidence(route.participant, ADDRESS), host.evidence(f"{route.as_subject} {why}")],
            address_fixes(rendezvous, route.participant),
            confidence="likely",
            subject=ADDRESS,
        )
        yield host.report(finding)


def _judge_job_files(context: JobContext) -> Iterator[Outcome]:
    for given, span in find_node_list_addresses(context):
        title = f"the rendezvous address `{span.text}` is the list of all the job's nodes"
        fix = Fix(
            "use the first node", edits=(span.edit('$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)'),)
        )
        finding = build_finding(
            "rendezvous", "error" if given.for_launcher else "warning", title, (), [fix], subject=given.name, at=span
        )
        yield attach_to_line(context, given.group, finding)
    for given, span, evidence in find_per_node_values(context, "address"):
        title = f"`{span.text}` is expanded on each node, so each uses its own name as the rendezvous address"
        fix = Fix("compute the first node's name before the launch, and give that to every node")
        severity: Severity = "error" if given.for_launcher else "warning"
        finding = build_finding("rendezvous", severity, title, evidence, [fix], subject=given.name, at=span)
        yield attach_to_line(context, given.group, finding, given.value)
