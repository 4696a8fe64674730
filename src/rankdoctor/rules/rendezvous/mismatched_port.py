"""The ranks connect to a different port from the one on which the store listens.

You will have seen the job hang at its start, and then:

    The client socket has timed out after 600000ms while trying to connect to (gpu01, 12355).

Either each rank computes the port for itself, for example from `$RANDOM`, or a script that was written for `mp.spawn`
sets its own port and is run under torchrun. By then the agent has opened the store and has told every rank to be a
client, so nothing listens on the script's port.

    os.environ["MASTER_PORT"] = "12355"                # before
    os.environ.setdefault("MASTER_PORT", "12355")      # after

In a job file, the fault is reported if shell text that runs on every node picks a random port.
"""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import fix_with_prefix
from rankdoctor.analysis.job_files.text import attach_to_line
from rankdoctor.analysis.rendezvous.find import (
    PORT,
    RECENT_TORCH,
    Participant,
    Rendezvous,
    find_rendezvous,
    picks_a_port,
    port_number,
    torch_release,
    torch_source_question,
)
from rankdoctor.analysis.rendezvous.fixes import port_fixes
from rankdoctor.analysis.rendezvous.job_file_values import find_per_node_values
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Evidence, Finding, Fix, Severity

STAGE = Stage.CONNECT
READS = "both"

_DISABLE_SHARING = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE"
"""A c10d agent whose source has this variable shares its store with the ranks. A static agent always does."""
_OLDEST_VERIFIED_TORCH = (2, 1)


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from _judge_job_files(context)
        return
    agents = {rendezvous.agent: rendezvous for rendezvous in find_rendezvous(context) if rendezvous.kind != "ranks"}
    for rendezvous in find_rendezvous(context):
        if rendezvous.kind != "ranks" or rendezvous.agent is None:
            yield from _compare_participants(rendezvous)
        elif rendezvous.agent in agents:
            yield from _compare_with_agent(rendezvous, agents[rendezvous.agent])


def _compare_participants(rendezvous: Rendezvous) -> Iterator[Outcome]:
    """Report the participants whose port differs from the server's."""
    first = rendezvous.server or rendezvous.participants[0]
    port = port_number(first.port)
    others = [
        participant
        for participant in rendezvous.participants
        if port and port_number(participant.port) not in (None, port)
    ]
    if others and port:
        evidence = first.host.evidence(f"the first {'rank' if first.call else 'agent'} has port {port}")
        fixes = port_fixes(rendezvous, others[0], port)
        for participant in others:
            title = "the rendezvous port differs from rank to rank"
            yield participant.host.report(
                _finding(rendezvous, participant, rendezvous.severity, title, evidence, fixes)
            )


def _compare_with_agent(rendezvous: Rendezvous, agents: Rendezvous) -> Iterator[Outcome]:
    """Report the ranks whose port is not the one on which their agent opens the store."""
    first, launcher = agents.server or agents.participants[0], agents.agent
    assert launcher
    host, release = first.host, torch_release(first.host)
    free = picks_a_port(launcher, host)
    agent_port = None if free else port_number(first.port)
    others = [
        participant
        for participant in rendezvous.participants
        if port_number(participant.port) not in (None, agent_port)
    ]
    if not others or _DISABLE_SHARING in host.view.env or not (free or agent_port):
        return
    if agents.kind == "c10d" and release < RECENT_TORCH:
        shares = torch_source_question(host, "elastic/rendezvous/dynamic_rendezvous.py", _DISABLE_SHARING)
        if shares is None:
            return
        yield from host.pending(shares)
        if not host.view.answer(shares):
            return
    at = f"port {agent_port}" if agent_port else "a free port"
    evidence = host.evidence(f"{launcher.label} opens the store at {at}, and tells the ranks not to open one")
    fixes = port_fixes(agents, first, others[0].port or "") if agents.kind == "static" else []
    fixes += fix_with_prefix(host, "have rank 0 open a store of its own", ["env", "TORCHELASTIC_USE_AGENT_STORE=False"])
    fixes.append(Fix(f"leave the address and port to {launcher.label}"))
    sure = release >= _OLDEST_VERIFIED_TORCH
    for participant in others:
        title = f"the ranks look for the store at port {participant.port}, where {launcher.label} does not open it"
        yield participant.host.report(
            _finding(rendezvous, participant, rendezvous.severity if sure else "warning", title, evidence, fixes)
        )


def _finding(
    rendezvous: Rendezvous, participant: Participant, severity: Severity, title: str, other: Evidence, fixes: list[Fix]
) -> Finding:
    return build_finding(
        "rendezvous",
        severity,
        title,
        [*rendezvous.origin_evidence(participant, PORT), other],
        fixes,
        subject=PORT,
        at=participant.place(PORT),
    )


def _judge_job_files(context: JobContext) -> Iterator[Outcome]:
    for given, span, evidence in find_per_node_values(context, "port"):
        title = "the rendezvous port is picked at random by each task, so the tasks disagree on it"
        fix = Fix("use a fixed port, or pick it once before the launch", edits=(span.edit("29500"),))
        severity: Severity = "error" if given.for_launcher else "warning"
        finding = build_finding("rendezvous", severity, title, evidence, [fix], subject=PORT, at=span)
        yield attach_to_line(context, given.group, finding, given.value)
