"""A field in a manifest's pod is misspelt, is indented at the wrong level, or has the wrong type.

You will have seen one of:

    strict decoding error: unknown field "spec.template.spec.env"
    cannot unmarshal string into Go struct field Container.spec.containers.command of type []string
    resources.limits: Required value: Limit must be set for non overcommitable resources

If `kubectl` does not validate strictly, it drops an unknown field, and the job runs without those settings.

    command: python train.py       # before
    command: [python, train.py]    # after

An unknown field is a warning, and is reported only if it resembles a known field or belongs one level up or down. These
are errors: a wrong type, a count in quotes, an unknown `medium`, a container that a stray dash leaves without a name,
and GPU `requests` that differ from `limits`.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import TYPE_CHECKING

from rankdoctor.analysis.pods.manifests import resource_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles import kubernetes
from rankdoctor.jobfiles.edits import replaced, safe_if
from rankdoctor.model.report import Finding, Fix

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.nodes import Node
    from rankdoctor.jobfiles.kubernetes.shapes import Container

STAGE = Stage.REACH
READS = "files"

_REJECTED = "Kubernetes rejects the object or its pods"
_LIST_FIELDS = {"command", "args", "env", "envFrom", "volumeMounts", "volumes", "containers", "initContainers"}
_CONTAINER_FIELDS = {"command", "args", "env", "envFrom", "volumeMounts", "image", "imagePullPolicy", "workingDir"}
_POD_FIELDS = {"volumes", "initContainers", "hostNetwork", "hostIPC", "nodeSelector", "tolerations", "imagePullSecrets"}
_OTHER_FIELDS = {"name", "resources", "containers", "securityContext", "restartPolicy", "hostPID", "hostname", "ports"}


def judge(context: JobContext) -> Iterator[Outcome]:
    resource = resource_of(context)
    if resource is None:
        return
    for pod in {each.pod.composed: each.pod for each in resource.containers}.values():
        # Another operator's own list of containers may have any fields beside it.
        if kubernetes.reads(resource.kind) or (pod.parent and pod.parent.name.lower().endswith("template")):
            yield from _judge_fields(pod, "a pod", _POD_FIELDS, _CONTAINER_FIELDS)
            yield from _judge_nameless_containers(pod)
    for container in resource.containers:
        if container.pod:
            yield from _judge_fields(container.node, "a container", _CONTAINER_FIELDS, _POD_FIELDS)
        yield from _judge_media(container)
        if not resource.partial:
            yield from _judge_gpu_requests(container.node["resources"])
    if (processes := resource.node["spec.trainer.numProcPerNode"]).value in ("auto", "cpu", "gpu"):
        yield build_finding(
            "job-file",
            "warning",
            f"`numProcPerNode` is `{processes.value}`, but Kubeflow Trainer 2.3 takes only a number",
            ["with that release, Kubernetes rejects the object; earlier ones accept it"],
            [Fix("leave the field out, which starts one process for each GPU, or else for each CPU")],
            subject="numProcPerNode",
            at=processes.span,
        )
    slots = resource.node["spec.slotsPerWorker"]
    for count in filter(None, (slots, *(each.counted_by for each in resource.containers))):
        if count.composed.id == "scalar" and count.composed.style and count.value.isdigit():
            is_octal = len(count.value) > 1 and count.value.startswith("0")
            edits = safe_if(not is_octal and not count.is_aliased, [count.span.edit(count.value)])
            fix = Fix("remove the quotes", edits=edits)
            title = f"`{count.name}` is a string, not a number"
            why = "SkyPilot rejects the task" if resource.kind == "SkyPilot task" else _REJECTED
            yield build_finding("job-file", "error", title, [why], [fix], subject=count.name, at=count.span)


def _judge_fields(node: "Node", what: str, own: set[str], foreign: set[str]) -> Iterator[Finding]:
    for name, value in node.fields.items():
        if name in foreign:
            fix = Fix(f"indent it as a field of the {'container' if foreign is _CONTAINER_FIELDS else 'pod'}")
        elif (
            name in _LIST_FIELDS and value and value.type != "sequence" and not value.value.startswith(("$", "<", "{{"))
        ):
            shape = "`name` and `value` for each variable" if name == "env" else "an item for each word"
            fix = Fix(
                f"write it as a list, with {shape}" if name in ("env", "command", "args") else "write it as a list"
            )
            yield build_finding(
                "job-file",
                "error",
                f"`{name}` is a {value.type}, not a list",
                [_REJECTED],
                [fix],
                subject=name,
                at=value.label,
            )
            continue
        elif name not in own and name not in _OTHER_FIELDS and (near := _closest_field(name, own)):
            fix = Fix(f"write `{near}`", edits=() if near in node.fields else replaced(value.name, near))
        else:
            continue
        why = "Kubernetes drops it, or rejects the object"
        yield build_finding(
            "job-file", "warning", f"`{name}` is not a field of {what}", [why], [fix], subject=name, at=value.label
        )


def _judge_nameless_containers(pod: "Node") -> Iterator[Finding]:
    """Report an item of `containers` that a stray dash has split off from its neighbour."""
    items = [each for each in pod["containers"] if each.fields] if pod["containers"].type == "sequence" else []
    for item in items if len(items) > 1 else ():
        if not item.fields.keys() & {"name", "<<"}:
            first = next(iter(item.fields.values()))
            title = f"the container that starts with `{first.name}` has no name"
            fix = Fix("if these fields are another container's, remove the dash between them")
            yield build_finding("job-file", "error", title, [_REJECTED], [fix], subject="name", at=first.label)


def _closest_field(name: str, own: set[str]) -> str | None:
    known = {each.lower(): each for each in (*own, "resources")}
    return next((known[each] for each in get_close_matches(name.lower(), known, 1, 0.85)), None)


def _judge_media(container: "Container") -> Iterator[Finding]:
    volumes = filter(None, (container.volumes.get(each["name"].value) for each in container.mounted))
    for medium in (each["emptyDir.medium"] for each in volumes):
        if medium.text.isalpha() and medium.value not in ("Memory", "HugePages"):
            fix = Fix(
                "write `Memory`", edits=safe_if(medium.value.lower() == "memory", replaced(medium.text, "Memory"))
            )
            why = "the kubelet cannot set up the volume, so the pod never starts"
            yield build_finding(
                "job-file",
                "error",
                f"`{medium.value}` is not a valid medium for an `emptyDir`",
                [why],
                [fix],
                subject="medium",
                at=medium.span,
            )


def _judge_gpu_requests(resources: "Node") -> Iterator[Finding]:
    for name, asked in resources["requests"].fields.items():
        limit = resources["limits"].fields.get(name)
        count = asked.count(None) if name.endswith(".com/gpu") else None
        if count and (not limit or limit.count(count) not in (count, None)):
            title = f"`{name}` is {count} in `requests`, and {limit.value if limit else 'absent'} in `limits`"
            fix = Fix("give the number in `limits`; `requests` then defaults to it")
            yield build_finding("job-file", "error", title, [_REJECTED], [fix], subject=name, at=asked.label)
