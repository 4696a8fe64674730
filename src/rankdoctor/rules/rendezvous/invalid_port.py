"""The rendezvous port is not a valid port number.

You will have seen one of:

    ValueError: port must have value from 0 to 65535 but was 123456.
    ValueError: invalid literal for int() with base 10: 'tcp://10.96.0.7:29500'

The port is often computed from the job id. Kubernetes sets MASTER_PORT to a whole URL if a Service is called `master`.
Port 0 lets rank 0 or a static agent pick any free port, which the other ranks cannot know.

    MASTER_PORT=$((10000 + SLURM_JOB_ID))              # before
    MASTER_PORT=$((10000 + SLURM_JOB_ID % 20000))      # after

In a job file, a computed port is a warning if it can be above 65535, or below 1024, where only root may listen.
`$RANDOM` is a number from 0 to 32767, and `x % 100` one from 0 to 99. In a batch job, a fixed port below 1024 is also
a warning, and so is a port that grows with the job id.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line, readings, request_of
from rankdoctor.analysis.rendezvous.find import PORT, Participant, calls, find_rendezvous, port_number, world_size
from rankdoctor.analysis.rendezvous.fixes import USUAL_PORT, port_fixes
from rankdoctor.analysis.rendezvous.job_file_values import GivenValue, given_values, value_range
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Finding, Fix, Severity
from rankdoctor.text.traced import extent, is_known

STAGE = Stage.CONNECT
READS = "both"

_GROWS_WITH_JOB_ID = re.compile(r"(\$\(\([\d +]*)?\$?\{?SLURM_JOB_?ID\}?([\d +]*\)\))?")


def judge(context: JobContext) -> Iterator[Outcome]:
    if context.model:
        yield from _judge_job_files(context)
        return
    for rendezvous in find_rendezvous(context):
        faults = [
            (participant, fault) for participant in rendezvous.participants if (fault := _describe_fault(participant))
        ]
        fixes = tuple(port_fixes(rendezvous, faults[0][0], USUAL_PORT)) if faults else ()
        for participant, fault in faults:
            host = participant.host
            finding = build_finding(
                "rendezvous",
                rendezvous.severity,
                f"the rendezvous port {fault}",
                rendezvous.origin_evidence(participant, PORT),
                fixes,
                confidence="confirmed" if rendezvous.certain else "likely",
                subject=PORT,
                at=participant.place(PORT),
            )
            why_unknown = context.why_may_exist(host.group, "variable", PORT) if not participant.port else None
            yield (
                host.unchecked("the rendezvous port, which is empty", why_unknown)
                if why_unknown
                else host.report(finding, True)
            )


def _describe_fault(participant: Participant) -> str | None:
    """Return what is wrong with the participant's port, as the end of a headline, or None."""
    if participant.port is None:
        return None
    if not participant.port:
        return "is missing"
    port = port_number(participant.port)
    if port is None:
        return f"`{participant.port}` is not a number from 1 to 65535"
    if participant.call:
        others_connect = (world_size(participant.call) or 0) > 1
    else:
        others_connect = any(
            call.certain and call.call.method == "env://" and not call.set_at for _, call in calls(participant.host)
        )
    return "is 0, so the ranks cannot know where the store listens" if port == 0 and others_connect else None


def _judge_job_files(context: JobContext) -> Iterator[Outcome]:
    ports = list(given_values(context, "port"))
    for reading in readings(context) if context.job.groups else ():
        # The port may be used in a way that is not traced, such as inside another variable.
        uses = [each.value for each in reading.expansions.values() if each.name == PORT and each.value]
        ports += [GivenValue(context.job.groups[-1], PORT, each, False) for each in uses if value_range(context, each)]
    for port in {extent(each.value): each for each in reversed(ports)}.values():
        if finding := _check_port_range(context, port) or _check_port_number(port) or _check_batch_port(context, port):
            yield attach_to_line(context, port.group, finding, port.value)


def _check_port_range(context: JobContext, port: GivenValue) -> Finding | None:
    if not (found := value_range(context, port.value)) or (found[1][0] >= 1024 and found[1][1] <= 65535):
        return None
    span, (lowest, highest) = found
    share = 1 - max(0, min(highest, 65535) - max(lowest, 1024) + 1) / (highest - lowest + 1)
    wrong = "above 65535" if highest > 65535 else "below 1024, where only root may listen"
    fix = Fix("keep it between 1024 and 65535")
    if any(span in reading.random for reading in readings(context)):
        fix = Fix("pick a random port from 20000 to 29999", edits=(span.edit("$((20000 + RANDOM % 10000))"),))
    return build_finding(
        "rendezvous",
        "error" if lowest > 65535 and port.for_launcher else "warning",
        f"the rendezvous port `{span.text}` {'is' if share == 1 else 'can be'} {wrong}",
        [f"it is between {lowest} and {highest}, and {share:.0%} of those numbers are unusable"],
        [fix],
        subject=PORT,
        at=span,
    )


def _check_batch_port(context: JobContext, port: GivenValue) -> Finding | None:
    span = extent(port.value)
    if not span or not request_of(context, port.group):
        return None
    if port.value == UNKNOWN and _GROWS_WITH_JOB_ID.fullmatch(span.text):
        title = f"the rendezvous port `{span.text}` goes above 65535 as the cluster's job ids grow"
    elif 0 < (port_number(port.value) or 0) < 1024:
        title = f"the rendezvous port `{port.value}` is below 1024, where only root may listen"
    else:
        return None
    edits = (span.edit("$((20000 + SLURM_JOB_ID % 10000))"),)
    fix = Fix("compute a port from 20000 to 29999", edits=edits)
    return build_finding("rendezvous", "warning", title, fixes=[fix], subject=PORT, at=span)


def _check_port_number(port: GivenValue) -> Finding | None:
    value = port.value
    if not value or not is_known(value) or port_number(value) is not None or re.search(r"^-|[$<{]|^[A-Z_]+$", value):
        return None
    severity: Severity = "error" if port.for_launcher or port.group.numbering else "warning"
    title = f"the rendezvous port `{value}` is not a number from 1 to 65535"
    return build_finding(
        "rendezvous", severity, title, fixes=[Fix(f"use a port such as {USUAL_PORT}")], subject=PORT, at=value
    )
