"""The address at which the ranks are to meet leads each host to itself.

You will have seen the first node wait for its peers, and the others say:

    The client socket has timed out after 600000ms while trying to connect to (127.0.0.1, 29500).

The address is `localhost`, as tutorials have it and as torchrun assumes without `--master_addr`, or it is a name
that a host's /etc/hosts gives to 127.0.1.1. With `--rdzv_backend=c10d` every node then opens a rendezvous of its
own, and waits there alone.

    mpirun -H a,b -x MASTER_ADDR=localhost ...     # before
    mpirun -H a,b -x MASTER_ADDR=10.0.0.1 ...      # after

It is no fault on the host that listens, since the store takes connections on every address. Where the check sees
only a later node of several, it is a warning: the first node may be this same host.

In a job file, it is reported where one line starts a launch on several nodes.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line
from rankdoctor.analysis.placement.launch_counts import agents, count_copies
from rankdoctor.analysis.rendezvous.find import ADDRESS, Meeting, meetings
from rankdoctor.analysis.rendezvous.fixes import working_address
from rankdoctor.analysis.rendezvous.job_file_values import told
from rankdoctor.analysis.rendezvous.routes import Route, asks, routes
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Evidence, Fix, Severity

STAGE = Stage.CONNECT
READS = "both"
EXPLAINS = ("unresolved-host-name",)


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from _in_files(context)
        return
    for meeting in meetings(context):
        astray = [] if asks(meeting) else _astray(meeting)
        fixes = tuple(working_address(meeting, astray[0].participant)) if astray else ()
        for route in astray:
            participant, seen = (
                route.participant,
                len(meeting.hosts) > 1 and (meeting.server or route.participant.serves is None),
            )
            if meeting.server:
                where = f"the store listens on {meeting.server.host.name}"
            elif seen:
                where = f"the agents are on {len(meeting.hosts)} hosts"
            else:
                where = "the first node is not this one, so the job fails unless that runs on the same host"
            finding = build_finding(
                "rendezvous",
                meeting.severity if seen else "warning",
                f"the rendezvous address `{participant.address}` leads to loopback, and not to the first node",
                [
                    *meeting.origin(participant, ADDRESS),
                    participant.host.evidence(f"{route.told} is loopback; {where}"),
                ],
                fixes,
                confidence="confirmed" if seen and meeting.certain else "likely",
                subject=ADDRESS,
                at=participant.place(ADDRESS),
            )
            yield participant.host.report(finding)


def _astray(meeting: Meeting) -> list[Route]:
    looping = [route for route in routes(meeting) if route.loops]
    if meeting.server:
        home = meeting.server.host.name
    elif meeting.participants[0].serves is None and looping:
        # One host may find the store at its own loopback: the one that the address names, or else the first.
        names = {(participant.address or "").partition(".")[0] for participant in meeting.participants}
        home = next((h for h in meeting.hosts if h.partition(".")[0] in names), looping[0].participant.host.name)
    else:
        # Ranks that are started one by one are often all on one host. Nodes are not.
        return looping if meeting.kind == "static" else []
    return [route for route in looping if route.participant.host.name != home]


def _in_files(context: JobContext) -> Iterator[Outcome]:
    fixes = [Fix("give every node the name of the first")]
    by_group = {agent.group: agent for agent in agents(context)}
    for each in told(context, "address"):
        if not re.fullmatch(r"localhost|127(\.\d+){3}", each.value):
            continue
        agent = by_group.get(each.group)
        ranks = agent.counts if agent else count_copies(context, each.group, len(each.group.path))
        if (agent.joins_rendezvous and each.binding if agent else ranks.spans_nodes) and not ranks.is_partial:
            severity: Severity = "error" if each.binding else "warning"
            title = f"the ranks are to meet at `{each.value}`, which leads each node to itself"
            finding = build_finding(
                "rendezvous", severity, title, ranks.evidence(), fixes, subject=each.name, at=each.value
            )
            yield attach_to_line(
                context, each.group, finding, each.value, agent.config.value("nnodes") if agent else None
            )
    for agent in by_group.values():
        if (
            agent.joins_rendezvous
            and agent.all_options_known
            and not agent.counts.is_partial
            and not any(map(agent.config.value, ("master_addr", "rdzv_endpoint")))
        ):
            title = f"{agent.launcher.label} is given no address to meet at, so each node looks at its own"
            reads = Evidence("it reads `--master_addr` or `--rdzv_endpoint`, and not MASTER_ADDR")
            evidence = [*agent.counts.evidence(), reads]
            where = agent.launcher.words[0]
            finding = build_finding("rendezvous", "error", title, evidence, fixes, subject="--master_addr", at=where)
            yield attach_to_line(context, agent.group, finding, agent.config.value("nnodes"))
