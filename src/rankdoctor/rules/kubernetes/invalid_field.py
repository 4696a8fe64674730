"""A field of a manifest's pod is misspelt, stands at the wrong depth, or has the wrong shape.

You will have seen one of:

    strict decoding error: unknown field "spec.template.spec.env"
    cannot unmarshal string into Go struct field Container.spec.containers.command of type []string
    resources.limits: Required value: Limit must be set for non overcommitable resources

Where `kubectl` does not validate strictly, an unknown field is dropped, and the job runs without its settings.

    command: python train.py       # before
    command: [python, train.py]    # after

An unknown field is a warning, and is reported only if it is close to a known one or belongs one level up or down. A
wrong shape, a count in quotes, an unknown `medium`, and GPU `requests` that differ from `limits` are errors.
"""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import TYPE_CHECKING

from rankdoctor.analysis.pods.manifests import resource_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced, safe_if
from rankdoctor.model.report import Finding, Fix

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.nodes import Node
    from rankdoctor.jobfiles.kubernetes.shapes import Container

STAGE = Stage.REACH
READS = "files"

_REFUSED = "Kubernetes turns the object, or its pods, down"
_LISTS = {"command", "args", "env", "envFrom", "volumeMounts", "volumes", "containers", "initContainers"}
_OF_CONTAINERS = {"command", "args", "env", "envFrom", "volumeMounts", "image", "imagePullPolicy", "workingDir"}
_OF_PODS = {"volumes", "initContainers", "hostNetwork", "hostIPC", "nodeSelector", "tolerations", "imagePullSecrets"}
_OTHERS = {"name", "resources", "containers", "securityContext", "restartPolicy", "hostPID", "hostname", "ports"}


def judge(context: JobContext) -> Iterator[Outcome]:
    resource = resource_of(context)
    if resource is None:
        return
    for pod in {each.pod.composed: each.pod for each in resource.containers}.values():
        yield from _of_fields(pod, "a pod", _OF_PODS, _OF_CONTAINERS)
    for container in resource.containers:
        if container.pod:
            yield from _of_fields(container.node, "a container", _OF_CONTAINERS, _OF_PODS)
        yield from _of_media(container)
        if not resource.partial:
            yield from _of_gpus(container.node["resources"])
    slots = resource.node["spec.slotsPerWorker"]
    for count in filter(None, (slots, *(each.counted_by for each in resource.containers))):
        if count.composed.id == "scalar" and count.composed.style and count.value.isdigit():
            is_octal = len(count.value) > 1 and count.value.startswith("0")
            edits = safe_if(not is_octal and not count.is_aliased, [count.span.edit(count.value)])
            fix = Fix("leave the quotes out", edits=edits)
            title = f"`{count.name}` is a string, not a number"
            yield build_finding("job-file", "error", title, [_REFUSED], [fix], subject=count.name, at=count.span)


def _of_fields(node: "Node", what: str, own: set[str], foreign: set[str]) -> Iterator[Finding]:
    for name, value in node.fields.items():
        if name in foreign:
            fix = Fix(f"indent it as one of the {'container' if foreign is _OF_CONTAINERS else 'pod'}'s")
        elif name in _LISTS and value and value.type != "sequence" and not value.value.startswith(("$", "<", "{{")):
            shape = "`name` and `value` for each variable" if name == "env" else "an item for each word"
            fix = Fix(f"write it as a list{f', with {shape}' * (name in ('env', 'command', 'args'))}")
            yield build_finding(
                "job-file",
                "error",
                f"`{name}` is a {value.type}, not a list",
                [_REFUSED],
                [fix],
                subject=name,
                at=value.label,
            )
            continue
        elif name not in own and name not in _OTHERS and (near := _nearest(name, own)):
            fix = Fix(f"write `{near}`", edits=replaced(value.name, near) * (near not in node.fields))
        else:
            continue
        why = "Kubernetes drops it, or turns the object down"
        yield build_finding(
            "job-file", "warning", f"`{name}` is no field of {what}", [why], [fix], subject=name, at=value.label
        )


def _nearest(name: str, own: set[str]) -> str | None:
    known = {each.lower(): each for each in (*own, "resources")}
    return next((known[each] for each in get_close_matches(name.lower(), known, 1, 0.85)), None)


def _of_media(container: "Container") -> Iterator[Finding]:
    volumes = filter(None, (container.volumes.get(each["name"].value) for each in container.mounted))
    for medium in (each["emptyDir.medium"] for each in volumes):
        if medium.text.isalpha() and medium.value not in ("Memory", "HugePages"):
            fix = Fix(
                "write `Memory`", edits=safe_if(medium.value.lower() == "memory", replaced(medium.text, "Memory"))
            )
            why = "the kubelet cannot set the volume up, and the pod never starts"
            yield build_finding(
                "job-file",
                "error",
                f"`{medium.value}` is no medium of an `emptyDir`",
                [why],
                [fix],
                subject="medium",
                at=medium.span,
            )


def _of_gpus(resources: "Node") -> Iterator[Finding]:
    for name, asked in resources["requests"].fields.items():
        limit = resources["limits"].fields.get(name)
        count = asked.count(None) if name.endswith(".com/gpu") else None
        if count and (not limit or limit.count(count) not in (count, None)):
            title = f"`{name}` is {count} in `requests`, and {limit.value if limit else 'absent'} in `limits`"
            fix = Fix("give the number in `limits`; `requests` then follows it")
            yield build_finding("job-file", "error", title, [_REFUSED], [fix], subject=name, at=asked.label)
