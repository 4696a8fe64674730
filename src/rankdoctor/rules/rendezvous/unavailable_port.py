"""The port at which the ranks are to meet is in use, or needs root.

You will have seen one of:

    The server socket has failed to listen on any local network address. port: 29500, ... EADDRINUSE
    The server socket has failed to bind to 0.0.0.0:80 (errno: 13 - Permission denied).

Another job on the node has the same default port, or a rank of an earlier run is still alive. The port is tried only
on the host that has to listen, and closed connections that linger are no obstacle.

    torchrun --master_port=29500 ...     # before
    torchrun --master_port=29501 ...     # after

It is a warning with `--rdzv_backend=c10d`, where jobs can share a store, and where it cannot be told that this is
rank 0, whose port the other ranks find in use. `accelerate launch` and newer releases of torchrun find a free port
for a single node by themselves.
"""

from collections.abc import Iterator

from rankdoctor.analysis.rendezvous.find import (
    PORT,
    Meeting,
    Party,
    meetings,
    picks_a_port,
    port_number,
    takes_default_port,
    torch_source,
)
from rankdoctor.analysis.rendezvous.fixes import other_port
from rankdoctor.analysis.rendezvous.routes import has_address, hosts_c10d_store, routes
from rankdoctor.engine.context import Outcome, Scene, Stage, location
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.model.rendezvous import Bind, Bound
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.CONNECT


def judge(scene: Scene) -> Iterator[Outcome]:
    for meeting in meetings(scene):
        if not meeting.live or (meeting.kind == "ranks" and meeting.agent):
            continue
        local = {
            id(route.party)
            for route in ([] if meeting.server else routes(meeting))
            if (
                hosts_c10d_store(route)
                if meeting.kind == "c10d"
                else has_address(route.party.sight, route.lookup.addresses)
            )
        }
        for party in meeting.parties:
            port = port_number(party.port)
            if not port or party.serves is False:
                continue
            sight, need, source = party.sight, Bind(port), None
            if meeting.kind == "static" and meeting.agent and takes_default_port(meeting.agent, sight):
                source = torch_source(sight, "run.py", "args.master_port is None")
                if source is None or picks_a_port(meeting.agent, sight):
                    continue
            if pending := sight.pending(need, *filter(None, [source])):
                yield from pending
                continue
            bound = sight.view.answer(need)
            if bound is None or not (party.serves or id(party) in local):
                continue
            if bound.state == "free":
                yield sight.passed("the rendezvous port")
            elif (source is None or sight.view.answer(source) is False) and not _moves_on(meeting, bound):
                yield sight.found(_finding(meeting, party, bound))


def _moves_on(meeting: Meeting, bound: Bound) -> bool:
    alone = meeting.parties[0].sight.view.env.get("GROUP_WORLD_SIZE") == "1"
    return isinstance(meeting.agent, Accelerate) and alone and bound.state == "busy"


def _finding(meeting: Meeting, party: Party, bound: Bound) -> Finding:
    sight, busy = party.sight, bound.state == "busy"
    if not busy:
        seen = "binding to it gives: Permission denied"
    else:
        seen = f"{bound.holder} listens on it" if bound.holder else "binding to it gives: Address already in use"
    sure = meeting.certain and bool(party.serves or (meeting.kind == "c10d" and not busy))
    evidence = [*meeting.origin(party, PORT), sight.evidence(seen)]
    if busy and not party.serves:
        unless = "a c10d store that this job can share" if meeting.kind == "c10d" else "this job's own rank 0"
        evidence.append(sight.evidence(f"the job fails unless that is {unless}"))
    fixes = other_port(meeting, party, bound.spare) if bound.spare else []
    return Finding(
        category="rendezvous",
        severity="error" if sure else "warning",
        confidence="confirmed" if sure else "likely",
        subject=PORT,
        title=f"the rendezvous port {party.port} {'is in use' if busy else 'needs root'}",
        location=location(party.place(PORT)),
        evidence=tuple(evidence),
        retry="yes" if busy else "no",
        fixes=(*fixes, *[Fix("if an earlier run has left that process behind, end it")] * bool(bound.holder)),
    )
