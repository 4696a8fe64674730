"""Makes the containers of a pod template into Roles, as the kubelet would start them."""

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
    made = Resource(
        source=node.document.source, span=node["kind"].label, kind=node["kind"].value, node=node, roles=[],
        containers=[], **more,
    )  # fmt: skip
    for plan in plans:
        runners = plan.runners()
        for each in runners:
            container = _container(each, plan, library)
            if len(runners) > 1:
                container.name = f"container `{each['name'].value}` of {plan.name}"
            made.roles.append(container)
            made.containers.append(container)
            made.workers = made.workers or (container if plan is workers else None)
        for each in (*plan.pod["initContainers"], *plan.pod["containers"]):
            if each.fields and all(each.composed is not runner.composed for runner in runners):
                name = f"container `{each['name'].value}` of {plan.name}"
                beside = Plan(name, plan.pod, plan.replicas, volumes=plan.volumes, patches=plan.patches)
                # Some operators give their variables to every container of a pod.
                beside.injected, beside.injects_first = plan.injected, plan.injects_first
                beside.open = plan.open
                made.containers.append(_container(each, beside, library))
    made.partial = made.partial or any(each.image is None for each in made.containers)
    made.templated = _is_templated(made)
    for container in made.containers:
        # `envsubst` fills in shell text as well.
        container.open = container.open or (made.templated and any("$" in each.value for each in container.items))
    return made


def _is_templated(made: Resource) -> bool:
    """A placeholder stands where no variable of the running pod could be meant."""
    fields = [made.node["metadata.name"], made.node["metadata.namespace"], made.node["spec.trainer.image"]]
    for each in made.containers:
        fields += filter(None, (each.node["image"], each.gpu_limit, each.counted_by))
        fields += [entry["value"] for entry in each.entries if entry["value"].value.strip("${}") == entry["name"].value]
    return "templ" in posixpath.splitext(made.source.path)[1] or any(PLACEHOLDER.search(f.value) for f in fields)


def _container(node: Node, plan: Plan, library: Library) -> Container:
    def chosen(name: str) -> Node:
        return (plan.override or node)[name] or node[name]

    patches = [each for pod in plan.patches for each in pod["containers"] if each["name"].value == node["name"].value]
    made = Container(
        name=plan.name, span=node.span, node=node, pod=plan.pod, replicas=plan.replicas, counted_by=plan.counted_by,
        convention=plan.convention, image=filled(chosen("image").text) or None,
        workdir=filled(node["workingDir"].text) or None, architecture=_architecture(plan.pod),
        by_shell=plan.by_shell, keeps_first=plan.injects_first,
    )  # fmt: skip
    made.gpus, made.gpu_limit = gpus_of(node["resources"], plan.resources)

    made.entries = [entry for entry in node["env"] if entry["name"]]
    for entry in (*(entry for patch in patches for entry in patch["env"]), *plan.more_env):
        names = [each["name"].value for each in made.entries]
        at = names.index(entry["name"].value) if entry["name"].value in names else len(names)
        made.entries[at : at + 1] = [entry]
    made.open = plan.open
    known = _set_variables(made, plan, library)
    if any(each.name == _VISIBLE and each.value not in ("", "none", "void") for each in made.settings):
        # NVIDIA's runtime gives the container what this names, whatever its limit.
        made.gpus = None

    command, args = ([], []) if plan.default_command else (list(chosen("command")), list(chosen("args")))
    made.items = command + args
    made.script = shell_text([each.value for each in made.items], after_entrypoint=not command)
    words: Argv = []
    for index, item in enumerate(made.items):
        word, references = expanded(item, known, made.open, in_shell=plan.by_shell or index == made.script)
        words.append(word if item.type not in ("mapping", "sequence") else standing_for(UNKNOWN, item.span))
        made.references += references
    made.command, made.args = words[: len(command)] or None, words[len(command) :] or None
    if plan.default_command:
        made.command, made.waits = list(plan.default_command), True

    made.volumes = dict.fromkeys(plan.volumes, plan.pod["?"])
    made.volumes |= {each["name"].value: each for pod in (plan.pod, *plan.patches) for each in pod["volumes"]}
    made.mounted = [mount for each in (node, *patches) for mount in each["volumeMounts"] if mount["mountPath"]]
    for each in made.mounted:
        part, references = expanded(each["subPathExpr"], known, made.open)
        made.references += references
        made.mounts.append(_mount(each, part or each["subPath"].text, made.volumes.get(each["name"].value), library))
    made.mounts += plan.mounts
    if plan.pod["hostIPC"].is_true and all(each.target != "/dev/shm" for each in made.mounts):
        made.mounts.append(Mount("/dev/shm", in_memory=True))
    return made


def _set_variables(made: Container, plan: Plan, library: Library) -> dict[str, str]:
    """Returns those that `command` and `args` can refer to."""
    for each in made.node["envFrom"]:
        found = library.find("ConfigMap", each["configMapRef.name"]) if each["configMapRef"] else None
        made.open = made.open or found is None
        for value in (found["data"].fields if found else {}).values():
            made.settings.append(Setting(each["prefix"].value + value.name, filled(value.text)))
    known = {each.name: each.value for each in made.settings} | (plan.injected if plan.injects_first else {})
    taken = set(plan.injected)
    for entry in made.entries:
        name = entry["name"].text
        if plan.injects_first and name in taken:
            continue
        taken.add(name)
        text, references = expanded(entry["value"], known, made.open, variable=name)
        if entry["valueFrom"] and not text:
            text = standing_for(UNKNOWN, entry["valueFrom"].label)
        known[name] = text
        made.settings.append(Setting(name, text, entry.entry))
        made.references += references
    own = {each.name for each in made.settings}
    injected = dict(plan.injected)
    if any(each["name"].value == _INDEX and each["value"] for each in made.entries):
        injected.pop(_INDEX, None)
    # The runtime sets HOSTNAME, after the kubelet has expanded what it can.
    made.injected = {name: UNKNOWN for name in ("HOSTNAME", "KUBERNETES_SERVICE_HOST") if name not in own} | injected
    by_device_plugin = {_VISIBLE: UNKNOWN} if made.gpus != 0 else {}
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
    found = library.find("ConfigMap", volume["name"]) if volume else None
    if found is None:
        return iter(())
    data = dict.fromkeys(found["binaryData"].fields, UNKNOWN) | {k: v.text for k, v in found["data"].fields.items()}
    paths = [(each["key"].value, each["path"].value) for each in volume["items"]] or [(key, key) for key in data]
    return ((path, data[key]) for key, path in paths if key in data)


def _architecture(pod: Node) -> str | None:
    selected = [each.value for key, each in pod["nodeSelector"].fields.items() if key in _ARCHITECTURE]
    if not selected:
        # A node need match only one of the terms.
        for term in pod["affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"]:
            tests = [each for each in term["matchExpressions"] if each["key"].value in _ARCHITECTURE]
            selected += [v.value for each in tests if each["operator"].value == "In" for v in each["values"]] or [""]
    return selected[0] if len(set(selected)) == 1 and selected[0].isalnum() else None
