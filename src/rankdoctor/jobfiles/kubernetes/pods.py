"""Turns the containers of a pod template into Roles, as the kubelet would start them."""

import posixpath
from collections.abc import Iterator
from typing import Any

from rankdoctor.jobfiles.kubernetes.expansion import PLACEHOLDER, expanded, filled, shell_text
from rankdoctor.jobfiles.kubernetes.library import Library
from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.kubernetes.plans import Plan, gpus_of
from rankdoctor.jobfiles.kubernetes.shapes import Container, Resource
from rankdoctor.jobfiles.workload import Mount
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.interpret.results import Setting
from rankdoctor.text.traced import standing_for
from rankdoctor.text.words import Argv

_VISIBLE = "NVIDIA_VISIBLE_DEVICES"
_INDEX = "JOB_COMPLETION_INDEX"
"""The Job controller adds it only to a container that lacks it."""
_ARCHITECTURE = ("kubernetes.io/arch", "beta.kubernetes.io/arch")


def resource(node: Node, plans: list[Plan], library: Library, workers: Plan | None = None, **more: Any) -> Resource:
    """Build the Resource for an object from the plans of its pods."""
    result = Resource(
        source=node.document.source, span=node["kind"].label, kind=node["kind"].value, node=node, roles=[],
        containers=[], **more,
    )  # fmt: skip
    for plan in plans:
        runners = plan.runners()
        for each in runners:
            container = _container(each, plan, library)
            if len(runners) > 1:
                container.name = f"container `{each['name'].value}` of {plan.name}"
            result.roles.append(container)
            result.containers.append(container)
            result.workers = result.workers or (container if plan is workers else None)
        for each in (*plan.pod["initContainers"], *plan.pod["containers"]):
            if each.fields and all(each.composed is not runner.composed for runner in runners):
                name = f"container `{each['name'].value}` of {plan.name}"
                sidecar = Plan(name, plan.pod, plan.replicas, volumes=plan.volumes, patches=plan.patches)
                # Some operators give their variables to every container of a pod.
                sidecar.injected, sidecar.injects_first = plan.injected, plan.injects_first
                sidecar.open = plan.open
                result.containers.append(_container(each, sidecar, library))
    result.partial = result.partial or any(each.image is None for each in result.containers)
    result.templated = _is_templated(result)
    for container in result.containers:
        # `envsubst` fills in shell text as well.
        container.open = container.open or (result.templated and any("$" in each.value for each in container.items))
    return result


def _is_templated(resource: Resource) -> bool:
    """Return whether there is a placeholder in a field where it cannot mean a variable of the running pod."""
    fields = [resource.node["metadata.name"], resource.node["metadata.namespace"], resource.node["spec.trainer.image"]]
    for each in resource.containers:
        fields += filter(None, (each.node["image"], each.gpu_limit, each.counted_by))
        fields += [entry["value"] for entry in each.entries if entry["value"].value.strip("${}") == entry["name"].value]
    return "templ" in posixpath.splitext(resource.source.path)[1] or any(PLACEHOLDER.search(f.value) for f in fields)


def _container(node: Node, plan: Plan, library: Library) -> Container:
    """Build a container's variables, command and mounts from its node and its operator's plan."""

    def chosen(name: str) -> Node:
        return (plan.override or node)[name] or node[name]

    patches = [each for pod in plan.patches for each in pod["containers"] if each["name"].value == node["name"].value]
    container = Container(
        name=plan.name, span=node.span, node=node, pod=plan.pod, replicas=plan.replicas, counted_by=plan.counted_by,
        convention=plan.convention, image=filled(chosen("image").text) or None,
        workdir=filled(node["workingDir"].text) or None, architecture=_architecture(plan.pod),
        by_shell=plan.by_shell, keeps_first=plan.injects_first,
    )  # fmt: skip
    container.gpus, container.gpu_limit = gpus_of(node["resources"], plan.resources)

    container.entries = [entry for entry in node["env"] if entry["name"]]
    for entry in (*(entry for patch in patches for entry in patch["env"]), *plan.more_env):
        names = [each["name"].value for each in container.entries]
        at = names.index(entry["name"].value) if entry["name"].value in names else len(names)
        container.entries[at : at + 1] = [entry]
    container.open = plan.open
    known = _set_variables(container, plan, library)
    if any(each.name == _VISIBLE and each.value not in ("", "none", "void") for each in container.settings):
        # NVIDIA's runtime gives the container what this names, whatever its limit.
        container.gpus = None

    command, args = ([], []) if plan.default_command else (list(chosen("command")), list(chosen("args")))
    container.items = command + args
    container.script = shell_text([each.value for each in container.items], after_entrypoint=not command)
    words: Argv = []
    for index, item in enumerate(container.items):
        word, references = expanded(item, known, container.open, in_shell=plan.by_shell or index == container.script)
        words.append(word if item.type not in ("mapping", "sequence") else standing_for(UNKNOWN, item.span))
        container.references += references
    container.command, container.args = words[: len(command)] or None, words[len(command) :] or None
    if plan.default_command:
        container.command, container.waits = list(plan.default_command), True

    container.volumes = dict.fromkeys(plan.volumes, plan.pod["?"])
    container.volumes |= {each["name"].value: each for pod in (plan.pod, *plan.patches) for each in pod["volumes"]}
    container.mounted = [mount for each in (node, *patches) for mount in each["volumeMounts"] if mount["mountPath"]]
    for each in container.mounted:
        part, references = expanded(each["subPathExpr"], known, container.open)
        container.references += references
        container.mounts.append(
            _mount(each, part or each["subPath"].text, container.volumes.get(each["name"].value), library)
        )
    container.mounts += plan.mounts
    if plan.pod["hostIPC"].is_true and all(each.target != "/dev/shm" for each in container.mounts):
        container.mounts.append(Mount("/dev/shm", in_memory=True))
    return container


def _set_variables(container: Container, plan: Plan, library: Library) -> dict[str, str]:
    """Set the container's variables, and return those that `command` and `args` can refer to."""
    for each in container.node["envFrom"]:
        found = library.find("ConfigMap", each["configMapRef.name"]) if each["configMapRef"] else None
        container.open = container.open or found is None
        for value in (found["data"].fields if found else {}).values():
            container.settings.append(Setting(each["prefix"].value + value.name, filled(value.text)))
    known = {each.name: each.value for each in container.settings} | (plan.injected if plan.injects_first else {})
    taken = set(plan.injected)
    for entry in container.entries:
        name = entry["name"].text
        if plan.injects_first and name in taken:
            continue
        taken.add(name)
        text, references = expanded(entry["value"], known, container.open, variable=name)
        if entry["valueFrom"] and not text:
            text = standing_for(UNKNOWN, entry["valueFrom"].label)
        known[name] = text
        container.settings.append(Setting(name, text, entry.entry))
        container.references += references
    own = {each.name for each in container.settings}
    injected = dict(plan.injected)
    if any(each["name"].value == _INDEX and each["value"] for each in container.entries):
        injected.pop(_INDEX, None)
    # The runtime sets HOSTNAME, after the kubelet has expanded what it can.
    container.injected = {
        name: UNKNOWN for name in ("HOSTNAME", "KUBERNETES_SERVICE_HOST") if name not in own
    } | injected
    by_device_plugin = {_VISIBLE: UNKNOWN} if container.gpus != 0 else {}
    return by_device_plugin | known | injected


def _mount(mount: Node, part: str, volume: Node | None, library: Library) -> Mount:
    target = filled(mount["mountPath"].text)
    target = target.cut(0, len(target.rstrip("/")) or 1)
    if not volume:
        return Mount(target)
    host_path = volume["hostPath.path"].value + "/"
    in_memory = volume["emptyDir.medium"].value == "Memory" or host_path.startswith(("/dev/shm/", "/run/shm/"))
    # `part` names one of the volume's files or directories.
    root = posixpath.normpath(f"/{part}").rstrip("/")
    files = ((f"/{name}", text) for name, text in _files(volume["configMap"], library))
    texts = {f"{target}{path[len(root) :]}": text for path, text in files if f"{path}/".startswith(f"{root}/")}
    return Mount(target, in_memory, texts)


def _files(volume: Node, library: Library) -> Iterator[tuple[str, str]]:
    """Return the path and text of each file in a ConfigMap volume."""
    found = library.find("ConfigMap", volume["name"]) if volume else None
    if found is None:
        return iter(())
    data = dict.fromkeys(found["binaryData"].fields, UNKNOWN) | {k: v.text for k, v in found["data"].fields.items()}
    paths = [(each["key"].value, each["path"].value) for each in volume["items"]] or [(key, key) for key in data]
    return ((path, data[key]) for key, path in paths if key in data)


def _architecture(pod: Node) -> str | None:
    """Return the one architecture that the pod's node selector or affinity allows, or None."""
    selected = [each.value for key, each in pod["nodeSelector"].fields.items() if key in _ARCHITECTURE]
    if not selected:
        # A node need match only one of the terms.
        for term in pod["affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"]:
            tests = [each for each in term["matchExpressions"] if each["key"].value in _ARCHITECTURE]
            selected += [v.value for each in tests if each["operator"].value == "In" for v in each["values"]] or [""]
    return selected[0] if len(set(selected)) == 1 and selected[0].isalnum() else None
