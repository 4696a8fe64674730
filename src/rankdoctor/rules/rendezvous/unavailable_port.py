"""The rendezvous port is in use, or needs root.

You will have seen one of:

    The server socket has failed to listen on any local network address. port: 29500, ... EADDRINUSE
    The server socket has failed to bind to 0.0.0.0:80 (errno: 13 - Permission denied).

Another job on the node uses the same default port, or a rank of an earlier run is still alive. The port is tried only
on the host that must listen. Closed connections that linger on the port do not count.

    torchrun --master_port=29500 ...     # before
    torchrun --master_port=29501 ...     # after

The finding is a warning with `--rdzv_backend=c10d`, because jobs can share a store. It is also a warning if the process
is not known to be rank 0, because the other ranks always find rank 0's port in use. For a single node,
`accelerate launch` and newer releases of torchrun pick a free port by themselves.
"""

from collections.abc import Iterator

from rankdoctor.analysis.rendezvous.find import (
    PORT,
    Participant,
    Rendezvous,
    find_rendezvous,
    picks_a_port,
    port_number,
    takes_default_port,
    torch_source_question,
)
from rankdoctor.analysis.rendezvous.fixes import port_fixes
from rankdoctor.analysis.rendezvous.routes import Route, has_address, hosts_c10d_store, routes
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.model.rendezvous import Bind, Bound
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.CONNECT


def judge(context: JobContext) -> Iterator[Outcome]:
    for rendezvous in find_rendezvous(context):
        if not rendezvous.is_live or (rendezvous.kind == "ranks" and rendezvous.agent):
            continue
        candidates = [] if rendezvous.server else routes(rendezvous)
        on_own_host = {id(route.participant) for route in candidates if _is_own(rendezvous, route)}
        for participant in rendezvous.participants:
            port = port_number(participant.port)
            if not port or participant.serves is False:
                continue
            host, question, source = participant.host, Bind(port), None
            if rendezvous.kind == "static" and rendezvous.agent and takes_default_port(rendezvous.agent, host):
                source = torch_source_question(host, "run.py", "args.master_port is None")
                if source is None or picks_a_port(rendezvous.agent, host):
                    continue
            if pending := host.pending(question, *filter(None, [source])):
                yield from pending
                continue
            bound = host.view.answer(question)
            if bound is None or not (participant.serves or id(participant) in on_own_host):
                continue
            if bound.state == "free":
                yield host.passed("the rendezvous port")
            elif (source is None or host.view.answer(source) is False) and not _picks_another_port(rendezvous, bound):
                yield host.report(_finding(rendezvous, participant, bound))


def _is_own(rendezvous: Rendezvous, route: Route) -> bool:
    """Return whether the rendezvous address names the participant's own host."""
    if rendezvous.kind == "c10d":
        return bool(hosts_c10d_store(route))
    return has_address(route.participant.host, route.lookup.addresses)


def _picks_another_port(rendezvous: Rendezvous, bound: Bound) -> bool:
    """Return whether the launcher picks another port by itself, as `accelerate` does on a single node."""
    single_node = rendezvous.participants[0].host.view.env.get("GROUP_WORLD_SIZE") == "1"
    return isinstance(rendezvous.agent, Accelerate) and single_node and bound.state == "busy"


def _finding(rendezvous: Rendezvous, participant: Participant, bound: Bound) -> Finding:
    host, busy = participant.host, bound.state == "busy"
    if not busy:
        seen = "binding to it gives: Permission denied"
    else:
        seen = f"{bound.holder} listens on it" if bound.holder else "binding to it gives: Address already in use"
    sure = rendezvous.certain and bool(participant.serves or (rendezvous.kind == "c10d" and not busy))
    evidence = [*rendezvous.origin_evidence(participant, PORT), host.evidence(seen)]
    if busy and not participant.serves:
        unless = "a c10d store that this job can share" if rendezvous.kind == "c10d" else "this job's own rank 0"
        evidence.append(host.evidence(f"the job fails unless that is {unless}"))
    fixes = port_fixes(rendezvous, participant, bound.spare) if bound.spare else []
    if bound.holder:
        fixes.append(Fix("if an earlier run has left that process behind, end it"))
    return build_finding(
        "rendezvous",
        "error" if sure else "warning",
        f"the rendezvous port {participant.port} {'is in use' if busy else 'needs root'}",
        evidence,
        fixes,
        confidence="confirmed" if sure else "likely",
        subject=PORT,
        retry="yes" if busy else "no",
        at=participant.place(PORT),
    )
