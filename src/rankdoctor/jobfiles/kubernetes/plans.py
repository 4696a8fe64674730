"""Describes what an operator does to a pod template. The readers of all kinds share these helpers."""

import re
from dataclasses import dataclass, field

from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.workload import Mount
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.text.words import Argv

MOST_PODS = 10_000
"""Beyond this, the pods' names are not listed, and a hostfile is unknown."""

_WHOLE_GPUS = ("nvidia.com/gpu", "amd.com/gpu")


@dataclass
class Plan:
    """One kind of pod, and what its operator does to the containers that run the job."""

    name: str
    pod: Node
    """The pod's `spec`."""
    replicas: int | None = 1
    counted_by: Node | None = None
    main: str | None = None
    """The name of the container that runs the job. "" means the first, and None means any that might."""
    injected: dict[str, str] = field(default_factory=dict)
    injects_first: bool = False
    """The operator's variables come before the container's own, and it drops every entry that repeats a name."""
    default_command: Argv | None = None
    """The command that replaces `command` and `args`."""
    mounts: list[Mount] = field(default_factory=list)
    volumes: tuple[str, ...] = ()
    convention: str | None = None
    override: Node | None = None
    """A TrainJob's `trainer`, whose fields replace the container's."""
    more_env: list[Node] = field(default_factory=list)
    resources: Node | None = None
    """Resources that are merged into the container's."""
    patches: list[Node] = field(default_factory=list)
    """Further pod `spec`s, which add volumes, mounts and variables."""
    stand_in: Node | None = None
    """The node to read as the container when there is no pod template."""
    open: bool = False
    """The operator adds variables that are not among `injected`."""
    by_shell: bool = False
    """The operator joins all the words and passes them to a shell."""

    def runners(self) -> list[Node]:
        """Return the containers that run the job, without sidecars."""
        every = [self.stand_in] if self.stand_in else [each for each in self.pod["containers"] if each.fields]
        if self.main is None:
            return [each for each in every if gpus_of(each["resources"])[0] != 0] or every
        return [each for each in every if each["name"].value == self.main][:1] or every[:1]

    def gpus(self) -> int | None:
        return next((gpus_of(each["resources"], self.resources)[0] for each in self.runners()), 0)

    def has(self, *fields: str) -> bool:
        """Return whether a container that runs the job has any of these fields."""
        return any(list(each[name]) for each in self.runners() for name in fields)


def gpus_of(resources: Node, more: Node | None = None) -> tuple[int | None, Node | None]:
    """Return the number of GPUs requested, and the node that requests them.

    The number is None for a share of a GPU, a resource claim or a placeholder.
    """
    layers = [resources, more] if more else [resources]
    requested = {
        name: count for each in layers for key in ("requests", "limits") for name, count in each[key].fields.items()
    }
    for name in _WHOLE_GPUS:
        if name in requested:
            return requested[name].count(0), requested[name]
    is_vague = any(each["claims"] for each in layers) or any("gpu" in name or "/mig-" in name for name in requested)
    return None if is_vague else 0, None


def replica_plans(specs: Node, main: str) -> dict[str, Plan]:
    """Return a plan for each entry of Kubeflow's `*ReplicaSpecs`, by its replica type in lower case."""
    return {
        name.lower(): Plan(
            f"the {name.lower()}", each["template.spec"], each["replicas"].count(1), each["replicas"], main
        )
        for name, each in specs.fields.items()
    }


def claim_names(templates: Node) -> tuple[str, ...]:
    """Return the names of the volumes that these volume claim templates create."""
    return tuple(each["metadata.name"].value for each in templates)


def job_name(node: Node) -> str:
    """Return the name that the job's pods are named after, or "job" if it is a placeholder or is invalid."""
    name = node["metadata.name"].value
    return name if re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name) else "job"


def number(count: int | None) -> str:
    return UNKNOWN if count is None else str(count)


def total(plans: list[Plan]) -> int | None:
    counts = [plan.replicas for plan in plans]
    return None if None in counts else sum(filter(None, counts))


def numbered(prefix: str, count: int | None, suffix: str = "") -> list[str] | None:
    """Return the names of `count` numbered pods, or None if the count is unknown or too large."""
    return None if count is None or count > MOST_PODS else [f"{prefix}-{index}{suffix}" for index in range(count)]
