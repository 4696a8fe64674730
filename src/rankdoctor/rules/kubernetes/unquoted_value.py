"""A manifest has a number, a boolean or a mapping where Kubernetes accepts only a string.

You will have seen one of:

    cannot unmarshal number into Go struct field EnvVar.spec.containers.env.value of type string
    env[0].value: Invalid value: "integer": ... must be of type string: "integer"

Kubernetes reads YAML 1.1, in which `1e-4` and `0x10` are numbers, `y`, `no` and `off` are booleans, and an item with
`: ` in it is a mapping. The rule covers `env`, `command`, `args` and a PyTorchJob's `nprocPerNode`.

    - {name: NCCL_IB_DISABLE, value: 1}      # before
    - {name: NCCL_IB_DISABLE, value: "1"}    # after
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rankdoctor.analysis.pods.manifests import resource_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import safe_if
from rankdoctor.model.report import Fix
from rankdoctor.redact.detect.credentials import holds_secret
from rankdoctor.text.wording import brief

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.nodes import Node
    from rankdoctor.jobfiles.kubernetes.shapes import Resource

STAGE = Stage.REACH
READS = "files"


def judge(context: JobContext) -> Iterator[Outcome]:
    resource = resource_of(context)
    for node, subject, what in _string_fields(resource) if resource else ():
        if node.type not in ("string", "null"):
            from rankdoctor.jobfiles.kubernetes.edits import in_quotes

            span = node.span
            is_plain = node.type in ("number", "boolean") and span.text == node.value and not node.is_aliased
            shown, edits = f"`{brief(span.text)}`", [] if "\n" in span.text else [span.edit(in_quotes(span.text))]
            if is_plain and holds_secret(subject, span.text):
                # Two insertions have the same effect as one replacement, and keep the password out of the report.
                shown, edits = "it", [span._replace(start=at, end=at).edit('"') for at in (span.start, span.end)]
            title = f"{what} is a {node.type.replace('sequence', 'list')}, not a string"
            why = f"YAML does not read {shown} as a string, so Kubernetes rejects the whole object"
            fix = Fix("put it in quotes", edits=safe_if(is_plain, edits))
            yield build_finding("job-file", "error", title, [why], [fix], subject=subject, at=span)


def _string_fields(resource: "Resource") -> "Iterator[tuple[Node, str, str]]":
    """Yield each node that must be a string, with its subject and a description for the title."""
    if resource.kind == "PyTorchJob":
        yield resource.node["spec.nprocPerNode"], "nprocPerNode", "`nprocPerNode`"
    for container in resource.containers:
        for entry in container.entries:
            name = entry["name"].value
            yield entry["name"], name, f"the name `{name}`"
            yield entry["value"], name, f"the value of {name}"
        for item in container.items:
            if item.type != "string":
                yield item, brief(item.span.text), f"the argument `{brief(item.span.text)}`"
