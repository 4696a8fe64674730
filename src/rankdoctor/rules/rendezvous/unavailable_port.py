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
    Participant,
    meetings,
    picks_a_port,
    port_number,
    takes_default_port,
    torch_source,
)
from rankdoctor.analysis.rendezvous.fixes import other_port
from rankdoctor.analysis.rendezvous.routes import has_address, hosts_c10d_store, routes
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.model.rendezvous import Bind, Bound
from rankdoctor.model.report import Finding, Fix

STAGE = Stage.CONNECT


def judge(context: JobContext) -> Iterator[Outcome]:
    for meeting in meetings(context):
        if not meeting.live or (meeting.kind == "ranks" and meeting.agent):
            continue
        local = {
            id(route.participant)
            for route in ([] if meeting.server else routes(meeting))
            if (
                hosts_c10d_store(route)
                if meeting.kind == "c10d"
                else has_address(route.participant.host, route.lookup.addresses)
            )
        }
        for participant in meeting.participants:
            port = port_number(participant.port)
            if not port or participant.serves is False:
                continue
            host, question, source = participant.host, Bind(port), None
            if meeting.kind == "static" and meeting.agent and takes_default_port(meeting.agent, host):
                source = torch_source(host, "run.py", "args.master_port is None")
                if source is None or picks_a_port(meeting.agent, host):
                    continue
            if pending := host.pending(question, *filter(None, [source])):
                yield from pending
                continue
            bound = host.view.answer(question)
            if bound is None or not (participant.serves or id(participant) in local):
                continue
            if bound.state == "free":
                yield host.passed("the rendezvous port")
            elif (source is None or host.view.answer(source) is False) and not _moves_on(meeting, bound):
                yield host.report(_finding(meeting, participant, bound))


def _moves_on(meeting: Meeting, bound: Bound) -> bool:
    alone = meeting.participants[0].host.view.env.get("GROUP_WORLD_SIZE") == "1"
    return isinstance(meeting.agent, Accelerate) and alone and bound.state == "busy"


def _finding(meeting: Meeting, participant: Participant, bound: Bound) -> Finding:
    host, busy = participant.host, bound.state == "busy"
    if not busy:
        seen = "binding to it gives: Permission denied"
    else:
        seen = f"{bound.holder} listens on it" if bound.holder else "binding to it gives: Address already in use"
    sure = meeting.certain and bool(participant.serves or (meeting.kind == "c10d" and not busy))
    evidence = [*meeting.origin(participant, PORT), host.evidence(seen)]
    if busy and not participant.serves:
        unless = "a c10d store that this job can share" if meeting.kind == "c10d" else "this job's own rank 0"
        evidence.append(host.evidence(f"the job fails unless that is {unless}"))
    fixes = other_port(meeting, participant, bound.spare) if bound.spare else []
    return build_finding(
        "rendezvous",
        "error" if sure else "warning",
        f"the rendezvous port {participant.port} {'is in use' if busy else 'needs root'}",
        evidence,
        [*fixes, *[Fix("if an earlier run has left that process behind, end it")] * bool(bound.holder)],
        confidence="confirmed" if sure else "likely",
        subject=PORT,
        retry="yes" if busy else "no",
        at=participant.place(PORT),
    )
