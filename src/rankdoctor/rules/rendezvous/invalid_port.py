"""The port at which the ranks are to meet is no port number.

You will have seen one of:

    ValueError: port must have value from 0 to 65535 but was 123456.
    ValueError: invalid literal for int() with base 10: 'tcp://10.96.0.7:29500'

It is often worked out from a job's id. Kubernetes sets MASTER_PORT to a whole address where a Service is called
`master`. Port 0 lets rank 0 or a static agent take any free port, which the other ranks cannot know.

    MASTER_PORT=$((10000 + SLURM_JOB_ID))              # before
    MASTER_PORT=$((10000 + SLURM_JOB_ID % 20000))      # after

In a job file, a port that is drawn at random is a warning if it can be above 65535, or below 1024, where only root may
listen. `$RANDOM` is a number from 0 to 32767. A batch job's port that is fixed below 1024, or that grows with
the job's id, is a warning too.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line, readings, request_of
from rankdoctor.analysis.rendezvous.find import PORT, Participant, calls, meetings, port_number, world_size
from rankdoctor.analysis.rendezvous.fixes import USUAL_PORT, other_port
from rankdoctor.analysis.rendezvous.job_file_values import Told, drawn, told
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Finding, Fix, Severity
from rankdoctor.text.traced import extent, is_known

STAGE = Stage.CONNECT
READS = "both"

_GROWS = re.compile(r"(\$\(\([\d +]*)?\$?\{?SLURM_JOB_?ID\}?([\d +]*\)\))?")


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from _in_files(context)
        return
    for meeting in meetings(context):
        faults = [(participant, fault) for participant in meeting.participants if (fault := _fault(participant))]
        fixes = tuple(other_port(meeting, faults[0][0], USUAL_PORT)) if faults else ()
        for participant, fault in faults:
            host = participant.host
            finding = build_finding(
                "rendezvous",
                meeting.severity,
                f"the rendezvous port {fault}",
                meeting.origin(participant, PORT),
                fixes,
                confidence="confirmed" if meeting.certain else "likely",
                subject=PORT,
                at=participant.place(PORT),
            )
            doubt = context.why_may_exist(host.group, "variable", PORT) if not participant.port else None
            yield host.unchecked("the rendezvous port, which is empty", doubt) if doubt else host.report(finding, True)


def _fault(participant: Participant) -> str | None:
    if participant.port is None:
        return None
    if not participant.port:
        return "is missing"
    port = port_number(participant.port)
    if port is None:
        return f"`{participant.port}` is not a number from 1 to 65535"
    if participant.call:
        sought = (world_size(participant.call) or 0) > 1
    else:
        sought = any(
            call.certain and call.call.method == "env://" and not call.set_at for _, call in calls(participant.host)
        )
    return "is 0, so the ranks cannot know where the store listens" if port == 0 and sought else None


def _in_files(context: JobContext) -> Iterator[Outcome]:
    ports = list(told(context, "port"))
    for reading in readings(context) if context.job.groups else ():
        # It may be put to use in a way that is not followed, as a part of another variable.
        uses = [each.value for each in reading.expansions.values() if each.name == PORT and each.value]
        ports += [Told(context.job.groups[-1], PORT, each, False) for each in uses if drawn(context, each)]
    for port in {extent(each.value): each for each in reversed(ports)}.values():
        if finding := _of_range(context, port) or _of_number(port) or _of_batch_job(context, port):
            yield attach_to_line(context, port.group, finding, port.value)


def _of_range(context: JobContext, port: Told) -> Finding | None:
    if not (found := drawn(context, port.value)) or (found[1][0] >= 1024 and found[1][1] <= 65535):
        return None
    span, (least, most) = found
    share = 1 - max(0, min(most, 65535) - max(least, 1024) + 1) / (most - least + 1)
    wrong = "above 65535" if most > 65535 else "below 1024, where only root may listen"
    return build_finding(
        "rendezvous",
        "error" if least > 65535 and port.binding else "warning",
        f"the rendezvous port `{span.text}` {'is' if share == 1 else 'can be'} {wrong}",
        [f"it lies between {least} and {most}, and {share:.0%} of those numbers will not do"],
        [Fix("draw it from 20000 to 29999", edits=(span.edit("$((20000 + RANDOM % 10000))"),))],
        subject=PORT,
        at=span,
    )


def _of_batch_job(context: JobContext, port: Told) -> Finding | None:
    span = extent(port.value)
    if not span or not request_of(context, port.group):
        return None
    if port.value == UNKNOWN and _GROWS.fullmatch(span.text):
        title = f"the rendezvous port `{span.text}` goes above 65535 as the cluster's job ids grow"
    elif 0 < (port_number(port.value) or 0) < 1024:
        title = f"the rendezvous port `{port.value}` is below 1024, where only root may listen"
    else:
        return None
    edits = (span.edit("$((20000 + SLURM_JOB_ID % 10000))"),)
    fix = Fix("work out one from 20000 to 29999", edits=edits)
    return build_finding("rendezvous", "warning", title, fixes=[fix], subject=PORT, at=span)


def _of_number(port: Told) -> Finding | None:
    value = port.value
    if not value or not is_known(value) or port_number(value) is not None or re.search(r"^-|[$<{]|^[A-Z_]+$", value):
        return None
    severity: Severity = "error" if port.binding or port.group.numbering else "warning"
    title = f"the rendezvous port `{value}` is not a number from 1 to 65535"
    return build_finding(
        "rendezvous", severity, title, fixes=[Fix(f"use a port such as {USUAL_PORT}")], subject=PORT, at=value
    )
