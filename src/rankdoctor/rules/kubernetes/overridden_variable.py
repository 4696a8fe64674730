"""An entry of a container's `env` has no effect, because a later entry or the operator sets the same variable.

Operators add their variables after the container's own. A PyTorchJob's `MASTER_PORT` therefore has the operator's
value, whatever `env` says. To choose it, set the port named `pytorchjob-port`.

    - {name: NCCL_DEBUG, value: INFO}    # remove this one
    - {name: NCCL_DEBUG, value: WARN}

Two entries with different values give a warning, and the other cases give a note. It is fine for a later entry to
extend an earlier one with `$(NAME)`, except in a LeaderWorkerSet, which keeps only the first entry.

A TrainJob that sets one of its operator's variables is rejected, so that is an error.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rankdoctor.analysis.pods.manifests import containers
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Finding, Fix, Severity
from rankdoctor.text.traced import is_known

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.nodes import Node
    from rankdoctor.jobfiles.kubernetes.shapes import Container, Resource

STAGE = Stage.ENTER
READS = "files"


def judge(context: JobContext) -> Iterator[Outcome]:
    for resource, container in containers(context):
        last: dict[str, int] = {}
        for at, entry in enumerate(container.entries):
            name = entry["name"].value
            if name in last:
                yield from _judge_repeated_entry(container.entries[last[name] : at + 1], name, container.keeps_first)
            last[name] = at
        if container in resource.roles:
            for name in (name for name in last if name in container.injected):
                yield from _judge_operator_variable(resource, container, container.entries[last[name]], name)


def _judge_repeated_entry(entries: "list[Node]", name: str, keeps_first: bool) -> Iterator[Finding]:
    lost, kept = (entries[-1], entries[0]) if keeps_first else (entries[0], entries[-1])
    if not keeps_first and any(f"$({name})" in each["value"].value for each in entries[1:]):
        return
    is_same = _content(lost) == _content(kept)
    when, which = ("first", "first") if keeps_first else ("again", "last")
    evidence = kept.span.evidence(f"sets it {when}, to {'the same' if is_same else 'another'} value")
    title = f"{name} is set twice, and only the {which} counts"
    yield build_finding(
        "job-file", "note" if is_same else "warning", title, [evidence], [_removal(lost)], subject=name, at=lost.span
    )


def _judge_operator_variable(
    resource: "Resource", container: "Container", entry: "Node", name: str
) -> Iterator[Finding]:
    operator_value = container.injected[name]
    is_rejected = entry.parent is resource.node["spec.trainer.env"] and name.startswith(("PET_", "OMPI_"))
    # Manifests often use `valueFrom` for a value that differs by pod, so that other entries can refer to it.
    if is_rejected or (not entry["valueFrom"] and is_known(operator_value) and entry["value"].value != operator_value):
        severity: Severity = "error" if is_rejected else "note"
        why = "its webhook rejects a TrainJob that sets it" if is_rejected else "its value overrides this entry's"
        title = f"{name} is set by the {resource.kind}'s operator"
        yield build_finding("job-file", severity, title, [why], [_removal(entry)], subject=name, at=entry.span)


def _content(entry: "Node") -> tuple[str, list[str]]:
    return entry["value"].value, entry["valueFrom"].span.text.split() if entry["valueFrom"] else []


def _removal(entry: "Node") -> Fix:
    return Fix("remove this entry", edits=(entry.entry.edit(""),) if entry.entry else ())
