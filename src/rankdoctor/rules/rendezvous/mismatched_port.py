"""Ranks look for the store at another port than it listens on.

You will have seen the job hang at its start, and then:

    The client socket has timed out after 600000ms while trying to connect to (gpu01, 12355).

Either each rank works the port out for itself, as from `$RANDOM`, or a script that was written for `mp.spawn` sets
its own port and is run under torchrun. The agent has opened the store by then, and tells every rank to be a client,
so nobody listens at the script's port.

    os.environ["MASTER_PORT"] = "12355"                # before
    os.environ.setdefault("MASTER_PORT", "12355")      # after

In a job file, it is reported where shell text that runs on every node draws the port.
"""

from collections.abc import Iterator

from rankdoctor.analysis.fixes import prefixed
from rankdoctor.analysis.job_files.text import attach_to_line
from rankdoctor.analysis.rendezvous.find import (
    PORT,
    RECENT,
    Meeting,
    Participant,
    meetings,
    picks_a_port,
    port_number,
    torch_release,
    torch_source,
)
from rankdoctor.analysis.rendezvous.fixes import other_port
from rankdoctor.analysis.rendezvous.job_file_values import unshared
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Evidence, Finding, Fix, Severity

STAGE = Stage.CONNECT
READS = "both"

_UNSHARED = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE"
"""A c10d agent whose source knows this variable shares its store with the ranks. A static one does anyway."""
_OLDEST_READ = (2, 1)


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from _in_files(context)
        return
    agents = {meeting.agent: meeting for meeting in meetings(context) if meeting.kind != "ranks"}
    for meeting in meetings(context):
        if meeting.kind != "ranks" or meeting.agent is None:
            yield from _among(meeting)
        elif meeting.agent in agents:
            yield from _with_agent(meeting, agents[meeting.agent])


def _among(meeting: Meeting) -> Iterator[Outcome]:
    first = meeting.server or meeting.participants[0]
    port = port_number(first.port)
    others = [
        participant
        for participant in meeting.participants
        if port and port_number(participant.port) not in (None, port)
    ]
    if others and port:
        evidence = first.host.evidence(f"the first {'rank' if first.call else 'agent'} has port {port}")
        fixes = other_port(meeting, others[0], port)
        for participant in others:
            title = "the rendezvous port differs from rank to rank"
            yield participant.host.report(_finding(meeting, participant, meeting.severity, title, evidence, fixes))


def _with_agent(meeting: Meeting, agents: Meeting) -> Iterator[Outcome]:
    first, launcher = agents.server or agents.participants[0], agents.agent
    assert launcher
    host, release = first.host, torch_release(first.host)
    free = picks_a_port(launcher, host)
    theirs = None if free else port_number(first.port)
    others = [
        participant for participant in meeting.participants if port_number(participant.port) not in (None, theirs)
    ]
    if not others or _UNSHARED in host.view.env or not (free or theirs):
        return
    if agents.kind == "c10d" and release < RECENT:
        shares = torch_source(host, "elastic/rendezvous/dynamic_rendezvous.py", _UNSHARED)
        yield from host.pending(shares) if shares else ()
        if not (shares and host.view.answer(shares)):
            return
    at = f"port {theirs}" if theirs else "a free port"
    evidence = host.evidence(f"{launcher.label} opens the store at {at}, and tells the ranks to open none")
    fixes = other_port(agents, first, others[0].port or "") if agents.kind == "static" else []
    fixes += prefixed(host, "have rank 0 open a store of its own", ["env", "TORCHELASTIC_USE_AGENT_STORE=False"])
    fixes.append(Fix(f"leave the address and port to {launcher.label}"))
    sure = release >= _OLDEST_READ
    for participant in others:
        title = f"the ranks look for the store at port {participant.port}, where {launcher.label} does not open it"
        yield participant.host.report(
            _finding(meeting, participant, meeting.severity if sure else "warning", title, evidence, fixes)
        )


def _finding(
    meeting: Meeting, participant: Participant, severity: Severity, title: str, other: Evidence, fixes: list[Fix]
) -> Finding:
    return build_finding(
        "rendezvous",
        severity,
        title,
        [*meeting.origin(participant, PORT), other],
        fixes,
        subject=PORT,
        at=participant.place(PORT),
    )


def _in_files(context: JobContext) -> Iterator[Outcome]:
    for told, span, evidence in unshared(context, "port"):
        title = "the rendezvous port is drawn at random by each task, so it differs from one to the next"
        fix = Fix("use a fixed port, or draw it once before the launch", edits=(span.edit("29500"),))
        severity: Severity = "error" if told.binding else "warning"
        finding = build_finding("rendezvous", severity, title, evidence, [fix], subject=PORT, at=span)
        yield attach_to_line(context, told.group, finding, told.value)
