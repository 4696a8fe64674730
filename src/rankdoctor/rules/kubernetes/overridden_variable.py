"""An entry of a container's `env` has no effect, because a later entry or the operator sets the same variable.

Operators put their variables after the container's own, so a PyTorchJob's `MASTER_PORT` is the operator's whatever
`env` says; the port named `pytorchjob-port` chooses it.

    - {name: NCCL_DEBUG, value: INFO}    # remove this one
    - {name: NCCL_DEBUG, value: WARN}

Two entries with different values give a warning, and anything else a note. An entry that a later one builds on with
`$(NAME)` is in order, except in a LeaderWorkerSet, which keeps only the first.

A TrainJob that sets one of its operator's variables is turned down, which is an error.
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
                yield from _repeated(container.entries[last[name] : at + 1], name, container.keeps_first)
            last[name] = at
        if container in resource.roles:
            for name in (name for name in last if name in container.injected):
                yield from _by_operator(resource, container, container.entries[last[name]], name)


def _repeated(entries: "list[Node]", name: str, keeps_first: bool) -> Iterator[Finding]:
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


def _by_operator(resource: "Resource", container: "Container", entry: "Node", name: str) -> Iterator[Finding]:
    theirs = container.injected[name]
    is_refused = entry.parent is resource.node["spec.trainer.env"] and name.startswith(("PET_", "OMPI_"))
    # What differs from pod to pod is often passed on in this way, so that other entries can refer to it.
    if is_refused or (not entry["valueFrom"] and is_known(theirs) and entry["value"].value != theirs):
        severity: Severity = "error" if is_refused else "note"
        why = "its webhook turns down a TrainJob that sets it" if is_refused else "its value wins over this entry's"
        title = f"{name} is set by the {resource.kind}'s operator"
        yield build_finding("job-file", severity, title, [why], [_removal(entry)], subject=name, at=entry.span)


def _content(entry: "Node") -> tuple[str, list[str]]:
    return entry["value"].value, entry["valueFrom"].span.text.split() if entry["valueFrom"] else []


def _removal(entry: "Node") -> Fix:
    return Fix("remove this entry", edits=(entry.entry.edit(""),) if entry.entry else ())
