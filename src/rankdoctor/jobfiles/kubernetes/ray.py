"""RayJob, RayService and RayCluster, as KubeRay builds their pods (ray-operator/controllers/ray/common/pod.go)."""

from rankdoctor.jobfiles.kubernetes.library import Library
from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.kubernetes.plans import Plan
from rankdoctor.jobfiles.kubernetes.pods import resource
from rankdoctor.jobfiles.kubernetes.shapes import Container, Resource
from rankdoctor.jobfiles.workload import Mount
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.traced import joined

# Which of these the operator adds depends on the cluster's options.
_VOLUMES = ("shared-mem", "ray-logs", "ray-tls", "ray-token", "gcs-storage")
_OVERWRITE = "ray.io/overwrite-container-cmd"


def ray(node: Node, library: Library) -> Resource:
    cluster = node["spec.rayClusterSpec"] or node["spec.rayClusterConfig"] or node["spec"]
    head = _plan("the head", cluster["headGroupSpec"], 1, node)
    groups = cluster["workerGroupSpecs"]
    plans = [_plan(f"`{each['groupName'].value}`", each, each["replicas"].count(None), node) for each in groups]
    result = resource(node, [head, *plans], library)
    entrypoint = node["spec.entrypoint"].text
    runtime_env = node["spec.runtimeEnvYAML"] or node["spec.runtimeEnv"]
    for role in (each for each in result.containers if each in result.roles):
        if role.pod is not head.pod or not entrypoint:
            _join_words(role, "")
        elif runtime_env:
            # The job has a runtime environment, whose directory and packages are not known.
            role.workdir = UNKNOWN
            _join_words(role, "ray job submit\n" + entrypoint)
        else:
            _join_words(role, entrypoint)
    return result


def _plan(name: str, group: Node, replicas: int | None, owner: Node) -> Plan:
    plan = Plan(name, group["template.spec"], replicas, group["replicas"], "", volumes=_VOLUMES, open=True)
    if "plasma-directory" not in group["rayStartParams"].fields:
        plan.mounts = [Mount("/dev/shm", in_memory=True)]
    marks = (each["metadata.annotations"].fields.get(_OVERWRITE) for each in (owner, group["template"]))
    words = (word.value for each in plan.runners() for key in ("command", "args") for word in each[key])
    plan.by_shell = not any(each and each.value.lower() == "true" for each in marks) and all(
        "ray start" not in word for word in words
    )
    return plan


def _join_words(role: Container, entrypoint: str) -> None:
    """Turn the role's words into shell text that ends in `ray start` or in the job's entrypoint.

    The entrypoint takes the place of `ray start` because it runs with that command's environment.
    """
    if role.by_shell:
        before = joined([*(role.command or ()), *(role.args or ())], " ")
    elif entrypoint and role.script is not None:
        before = joined([*(role.command or ()), *(role.args or ())][role.script : role.script + 1])
    else:
        return
    role.command, role.args = ["/bin/bash", "-c"], [joined(filter(None, (before, entrypoint or "ray start")), "\n")]
