"""A PyTorchJob's pod has no container named `pytorch`.

You will have seen:

    spec.pytorchReplicaSpecs[Worker].template.spec.containers: Required value: must have at least one container with
    name pytorch

The operator finds the job's container, its port and its exit status by that name.

    - name: trainer    # before
    - name: pytorch    # after
"""

from collections.abc import Iterator

from rankdoctor.analysis.pods.manifests import containers
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import safe_if
from rankdoctor.model.report import Fix
from rankdoctor.text.traced import verbatim

STAGE = Stage.REACH
READS = "files"


def judge(context: JobContext) -> Iterator[Outcome]:
    for resource, container in containers(context):
        if resource.kind != "PyTorchJob" or resource.partial or container not in resource.roles:
            continue
        names = [each["name"].value for each in container.pod["containers"]]
        if "pytorch" not in names and not set("".join(names)) & set("${"):
            name = container.node["name"]
            span = verbatim(name.text) if name else None
            edits = safe_if(len(names) == 1 and not name.is_aliased, [span.edit("pytorch")] if span else [])
            title = f"{container.name} has no container named `pytorch`"
            why = "the operator rejects a PyTorchJob with such a pod"
            yield build_finding(
                "job-file",
                "error",
                title,
                [why],
                [Fix("name it `pytorch`", edits=edits)],
                subject=name.value or None,
                at=name.span,
            )
