"""What the rules about manifests need, beyond what every workload has."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rankdoctor.jobfiles.kubernetes.nodes import Node
from rankdoctor.jobfiles.workload import Manifest, Role


class Reference(NamedTuple):
    """A `$NAME`, `${NAME}` or `$(NAME)` that Kubernetes leaves as it is, or a `$$` that it halves."""

    text: str
    name: str
    """Empty for `$$`."""
    node: Node
    """The `value`, the `subPathExpr`, or the item of `command` or `args`, that holds it."""
    variable: str | None = None
    """The variable in whose value it appears."""
    in_shell: bool = False
    """It is in text that a shell will read."""
    kept: bool = True
    """The Role keeps it as literal text. Otherwise it is UNKNOWN in the Role, because it may be a placeholder."""


@dataclass(eq=False, kw_only=True)
class Container(Role):
    node: Node
    pod: Node
    """The `spec` of its pod."""
    entries: list[Node] = field(default_factory=list)
    """The items of `env` that `settings` come from."""
    items: list[Node] = field(default_factory=list)
    """The items of `command` followed by those of `args`, as written."""
    script: int | None = None
    """The index of the item that a shell gets as its `-c` text."""
    by_shell: bool = False
    """Its operator joins the items into shell text."""
    keeps_first: bool = False
    """If several `env` entries share a name, its operator keeps the first."""
    references: list[Reference] = field(default_factory=list)
    volumes: dict[str, Node] = field(default_factory=dict)
    """The volumes of its pod, by name. A volume that the operator adds is an empty node."""
    mounted: list[Node] = field(default_factory=list)
    """Its `volumeMounts`."""
    gpu_limit: Node | None = None
    counted_by: Node | None = None
    """The field that `replicas` comes from."""


@dataclass(eq=False, kw_only=True)
class Resource(Manifest):
    node: Node
    containers: list[Container]
    """Every container. `roles` has only those that run the job, without sidecars and init containers."""
    templated: bool = False
    """It is evidently meant for `envsubst`, so every `$NAME` in it may be a placeholder."""
    partial: bool = False
    """Something else completes it: it is a runtime, a patch, or a TrainJob whose runtime was not given."""
    processes: Node | None = None
    """The field that sets the number of ranks per pod, such as `slotsPerWorker`."""
