"""Reads a SkyPilot task. Like a manifest, it runs one piece of shell text on each of several equal nodes."""

import re

from rankdoctor.jobfiles.kubernetes.expansion import filled
from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.kubernetes.plans import number
from rankdoctor.jobfiles.kubernetes.shapes import Container, Resource
from rankdoctor.jobfiles.workload import Mount
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.shell.interpret.results import Setting

_TOP_KEY = re.compile(r"(?m)^(\w+):")
_ACCELERATOR = re.compile(r"(?P<name>[\w +.-]+)(?::(?P<count>\d{1,4}))?")


def is_task(text: str) -> bool:
    keys = set(_TOP_KEY.findall(text)) if "resources" in text or "num_nodes" in text else set()
    return "run" in keys and bool(keys & {"resources", "num_nodes"}) and "apiVersion" not in keys


def task(node: Node) -> Resource:
    nodes = node["num_nodes"].count(1)
    gpus, gpu_limit = _gpus(node["resources"])
    role = Container(
        name="the task", span=node["run"].label, node=node["?"], pod=node["?"], replicas=nodes,
        counted_by=node["num_nodes"], gpus=gpus, gpu_limit=gpu_limit, workdir=UNKNOWN,
        command=["/bin/bash", "-c"], args=[node["run"].text], mounts=[Mount("/dev/shm", in_memory=True)],
        # `sky launch --env` adds variables, and `setup` may add to the shell's start-up files.
        open=True,
    )  # fmt: skip
    for value in (*node["envs"].fields.values(), *node["secrets"].fields.values()):
        # An empty value is one that the command line is to give.
        role.settings.append(Setting(value.name, filled(value.text) if value.value and value else UNKNOWN))
    role.injected = {
        "SKYPILOT_NUM_NODES": number(nodes),
        "SKYPILOT_NUM_GPUS_PER_NODE": number(gpus),
        "SKYPILOT_NODE_RANK": "0",
        "SKYPILOT_NODE_IPS": UNKNOWN,
    }
    source = node.document.source
    return Resource(source=source, span=role.span, kind="SkyPilot task", node=node, roles=[role], containers=[role])


def _gpus(resources: Node) -> tuple[int | None, Node | None]:
    """Return the GPUs on each node and the field that gives them. The number is None if it depends on a choice."""
    given = resources["accelerators"]
    if resources["any_of"] or resources["ordered"] or not given:
        return None, None  # An instance type may have GPUs too.
    choices = [f"{name}:{count.value}" if count else name for name, count in given.fields.items()]
    found = [_ACCELERATOR.fullmatch(each) for each in choices or [each.value for each in given] or [given.value]]
    counts = {int(each["count"] or 1) if each and not each["name"].startswith("tpu") else None for each in found}
    return (counts.pop(), given) if len(counts) == 1 else (None, None)
