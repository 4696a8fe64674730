"""The rendezvous address is loopback, so each host connects to itself.

You will have seen the first node wait for its peers, and the others say:

    The client socket has timed out after 600000ms while trying to connect to (127.0.0.1, 29500).

The address is `localhost`, which tutorials use and which torchrun assumes without `--master_addr`. Or it is a name that
a host's /etc/hosts maps to 127.0.1.1. With `--rdzv_backend=c10d`, every node then opens its own rendezvous and waits
there alone.

    mpirun -H a,b -x MASTER_ADDR=localhost ...     # before
    mpirun -H a,b -x MASTER_ADDR=10.0.0.1 ...      # after

Loopback is harmless on the host that listens, because the store accepts connections on every address. If the check sees
only a later node of a multi-node job, the finding is a warning, because the first node may be the same host.

In a job file, the fault is reported if one line starts a launch on several nodes.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line
from rankdoctor.analysis.placement.launch_counts import agents, count_copies
from rankdoctor.analysis.rendezvous.agent import picks_a_port, takes_default_port
from rankdoctor.analysis.rendezvous.find import ADDRESS, Rendezvous, find_rendezvous
from rankdoctor.analysis.rendezvous.fixes import address_fixes
from rankdoctor.analysis.rendezvous.job_file_values import given_values
from rankdoctor.analysis.rendezvous.routes import Route, pending_lookups, routes
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.report import Evidence, Fix, Severity

STAGE = Stage.CONNECT
READS = "both"
EXPLAINS = ("unresolved-host-name",)


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from _judge_job_files(context)
        return
    for rendezvous in find_rendezvous(context):
        wrong = [] if pending_lookups(rendezvous) else _wrong_routes(rendezvous)
        fixes = tuple(address_fixes(rendezvous, wrong[0].participant)) if wrong else ()
        for route in wrong:
            participant = route.participant
            server_seen = len(rendezvous.hosts) > 1 and (rendezvous.server or participant.serves is None)
            if rendezvous.server:
                where = f"the store listens on {rendezvous.server.host.name}"
            elif server_seen:
                where = f"the agents are on {len(rendezvous.hosts)} hosts"
            else:
                where = "this is not the first node, so the job fails unless the first node runs on the same host"
            finding = build_finding(
                "rendezvous",
                rendezvous.severity if server_seen else "warning",
                f"the rendezvous address `{participant.address}` leads to loopback, and not to the first node",
                [
                    *rendezvous.origin_evidence(participant, ADDRESS),
                    participant.host.evidence(f"{route.as_subject} is loopback; {where}"),
                ],
                fixes,
                confidence="confirmed" if server_seen and rendezvous.certain else "likely",
                subject=ADDRESS,
                at=participant.place(ADDRESS),
            )
            yield participant.host.report(finding)


def _wrong_routes(rendezvous: Rendezvous) -> list[Route]:
    """Return the routes that lead to loopback on a host that does not serve the store."""
    to_loopback = [route for route in routes(rendezvous) if route.is_loopback and not _is_standalone(route)]
    if rendezvous.server:
        server = rendezvous.server.host.name
    elif rendezvous.participants[0].serves is None and to_loopback:
        # One host may find the store at its own loopback: the one that the address names, or else the first.
        names = {(participant.address or "").partition(".")[0] for participant in rendezvous.participants}
        server = next(
            (h for h in rendezvous.hosts if h.partition(".")[0] in names), to_loopback[0].participant.host.name
        )
    else:
        # Ranks that are started one by one are often all on one host. The agents of different nodes are not.
        return to_loopback if rendezvous.kind == "static" else []
    return [route for route in to_loopback if route.participant.host.name != server]


def _is_standalone(route: Route) -> bool:
    """Tell whether the agent ignores its `--node_rank`, as a recent torchrun does on one node if given no port."""
    host = route.participant.host
    launcher = host.group.numbering
    return isinstance(launcher, Torchrun) and takes_default_port(launcher, host) and picks_a_port(launcher, host)


def _judge_job_files(context: JobContext) -> Iterator[Outcome]:
    fixes = [Fix("give every node the name of the first node")]
    by_group = {agent.group: agent for agent in agents(context)}
    for each in given_values(context, "address"):
        if not re.fullmatch(r"localhost|127(\.\d+){3}", each.value):
            continue
        agent = by_group.get(each.group)
        ranks = agent.counts if agent else count_copies(context, each.group, len(each.group.path))
        if (agent.joins_rendezvous and each.for_launcher if agent else ranks.spans_nodes) and not ranks.is_partial:
            severity: Severity = "error" if each.for_launcher else "warning"
            title = f"the rendezvous address `{each.value}` leads each node to itself"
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
            title = f"{agent.launcher.label} is given no rendezvous address, so each node connects to itself"
            reads = Evidence("it reads `--master_addr` or `--rdzv_endpoint`, and not MASTER_ADDR")
            evidence = [*agent.counts.evidence(), reads]
            where = agent.launcher.words[0]
            finding = build_finding("rendezvous", "error", title, evidence, fixes, subject="--master_addr", at=where)
            yield attach_to_line(context, agent.group, finding, agent.config.value("nnodes"))
