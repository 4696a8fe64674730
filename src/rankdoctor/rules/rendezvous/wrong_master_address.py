"""The address at which the ranks are to meet is not that of the host which listens.

You will have seen the job hang at its start, and then:

    The client socket has timed out after 600000ms while trying to connect to (gpu02, 29500).

Rank 0, or the agent with node rank 0, opens the store on its own host, whatever the address says. The address may
name another of the job's hosts, be `$(hostname)` on the login node or on each node, be left over from an earlier
allocation, or resolve differently from host to host.

    mpirun -H a,b -x MASTER_ADDR=b ...            # before
    mpirun -H a,b -x MASTER_ADDR=10.0.0.1 ...     # after

With `--rdzv_backend=c10d` the store is opened by the agent that takes the endpoint to mean itself. An agent compares
it only with its own name and what that resolves to, so an endpoint given as an address may be opened by none.

An address that belongs to none of the job's hosts gives a warning, since NAT or a service may forward it.

In a job file, it is reported where shell text that runs on every node takes the address from `hostname`, and
where a job of several nodes gives the whole list of them as the address.
"""

from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line
from rankdoctor.analysis.rendezvous.find import ADDRESS, Meeting, meetings
from rankdoctor.analysis.rendezvous.fixes import working_address
from rankdoctor.analysis.rendezvous.job_file_values import unshared, whole_lists
from rankdoctor.analysis.rendezvous.routes import (
    Route,
    addresses,
    asks,
    has_address,
    hosts_c10d_store,
    names_question,
    owners,
    parsed,
    resolved,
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
        yield from _in_files(context)
        return
    for meeting in meetings(context):
        if asks(meeting) or not (known := [each for each in routes(meeting) if each.lookup.addresses]):
            continue
        server = meeting.server.host if meeting.server else None
        if meeting.kind == "c10d":
            yield from _of_c10d(meeting, known)
        elif server:
            yield from _toward(meeting, server, known)
        elif not all(route.loops for route in known):
            why = "no single first node is among those that this line starts"
            yield known[0].participant.host.unchecked("whether the rendezvous address is the first node's", why, False)


def _toward(meeting: Meeting, server: HostContext, known: list[Route]) -> Iterator[Outcome]:
    home, everyone = server.view.host, owners(meeting.hosts.values())
    wrong: list[tuple[Route, str | None]] = []
    for route in known:
        host = route.participant.host
        holders = [everyone.get(parsed(each), []) for each in route.lookup.addresses]
        if host.name == home:
            right = has_address(host, route.lookup.addresses)
        else:
            right = any(home in hosts and host.name not in hosts for hosts in holders)
        if right:
            yield host.passed("the rendezvous address")
        elif not route.loops and Interfaces() in server.view.answers:
            other = host.name if has_address(host, route.lookup.addresses) else None
            wrong.append((route, other or next((hosts[0] for hosts in holders if hosts), _login_node(route))))
    if not wrong:
        return
    fixes = tuple(working_address(meeting, wrong[0][0].participant))
    names = {route.participant.address for route in known}
    varies = len(names) == 1 and len(wrong) < sum(not route.loops for route in known)
    shown = f"the rendezvous address `{known[0].participant.address}`" if len(names) == 1 else "the rendezvous address"
    own = ", ".join(address.text for _, address in addresses(server)[:4]) or "no address but loopback"
    for route, owner in wrong:
        host = route.participant.host
        whose = f"belongs to {owner}" if owner else "is on no interface of the hosts that answered"
        if varies:
            title = f"{shown} resolves differently from host to host"
        else:
            title = f"{shown} {'is not' if owner else 'does not seem to be'} that of the first node, {home}"
        finding = build_finding(
            "rendezvous",
            meeting.severity if owner else "warning",
            title,
            [
                *meeting.origin(route.participant, ADDRESS),
                host.evidence(f"{route.told} {whose}"),
                server.evidence(f"the store listens on {home}, which has {own}"),
            ],
            fixes,
            confidence="confirmed" if owner and meeting.certain else "likely",
            subject=ADDRESS,
            at=route.participant.place(ADDRESS),
        )
        yield host.report(finding)


def _login_node(route: Route) -> str | None:
    shell = route.participant.host.context.shell.host
    named = (
        not parsed(route.participant.address or "")
        and (route.participant.address or "").partition(".")[0] == shell.partition(".")[0]
    )
    takes_part = any(each.view.host == shell for each in route.participant.host.context.hosts) if named else True
    return None if takes_part else f"{shell}, where the command is started and no rank runs"


def _of_c10d(meeting: Meeting, known: list[Route]) -> Iterator[Outcome]:
    first = known[0].participant
    assert meeting.agent
    if not meeting.whole or "is_host" in (meeting.agent.elastic_config(first.host.view.env).value("rdzv_conf") or ""):
        return
    if pending := [ask for route in known for ask in route.participant.host.pending(names_question(first.host))]:
        yield from pending
        return
    hosting = [hosts_c10d_store(route) for route in known]
    if server := next((route.participant.host for route, hosts in zip(known, hosting, strict=True) if hosts), None):
        yield from _toward(meeting, server, known)
    elif None not in hosting and len(known) == len(meeting.participants):
        meant = next((route for route in known if has_address(route.participant.host, route.lookup.addresses)), None)
        route = meant or known[0]
        host, answer = route.participant.host, resolved(route.participant.host)
        own = ", ".join(answer.own.addresses if answer else ()) or "nothing"
        why = (
            f"belongs to {host.name}, but the agent goes by the host's own name, and that resolves to {own}"
            if meant
            else "is on none of the hosts, so the job waits unless a store already runs there"
        )
        # A further node of an elastic job joins a store that runs elsewhere.
        sure = meant or (
            _login_node(route) and ":" not in (meeting.agent.elastic_config(host.view.env).value("nnodes") or "")
        )
        finding = build_finding(
            "rendezvous",
            "error" if sure else "warning",
            f"no agent takes the rendezvous endpoint `{first.address}` to mean itself, so none opens the store",
            [*meeting.origin(route.participant, ADDRESS), host.evidence(f"{route.told} {why}")],
            working_address(meeting, route.participant),
            confidence="likely",
            subject=ADDRESS,
        )
        yield host.report(finding)


def _in_files(context: JobContext) -> Iterator[Outcome]:
    for told, span in whole_lists(context):
        title = f"the ranks are to meet at `{span.text}`, which is the list of all the job's nodes"
        fix = Fix("take the first", edits=(span.edit('$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)'),))
        finding = build_finding(
            "rendezvous", "error" if told.binding else "warning", title, (), [fix], subject=told.name, at=span
        )
        yield attach_to_line(context, told.group, finding)
    for told, span, evidence in unshared(context, "address"):
        title = f"`{span.text}` is expanded on each node, so each takes itself for the place to meet"
        fix = Fix("work the first node's name out before the launch, and give that to every node")
        severity: Severity = "error" if told.binding else "warning"
        finding = build_finding("rendezvous", severity, title, evidence, [fix], subject=told.name, at=span)
        yield attach_to_line(context, told.group, finding, told.value)
