"""The ranks of one launch on its busiest host, and the CPUs and GPUs that they have there."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.model.report import Fix

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.shapes import Container


class Threads(NamedTuple):
    """The threads that each rank starts."""

    each: int
    setting: str
    """What asks for them, as the subject of a sentence."""
    origin: str
    """The variable's value, with its position in the file."""


class RankCpus(NamedTuple):
    number: int | None
    cpus: frozenset[int]
    """The CPUs that the rank's threads run on. It is empty if they are not known."""
    threads: int
    gpus: str | None = None


class Binder(NamedTuple):
    """What binds ranks or threads to their CPUs."""

    why: str
    origin: str
    fixes: tuple[Fix, ...]
    launcher: Launcher | None = None
    """The launcher, if it chooses the cores itself, and would choose the same ones for another launch."""


class Placement(NamedTuple):
    """A host is a node in a script and a pod in a manifest. A count is None where the job file does not settle it."""

    ranks: int
    ranks_origin: str
    """The text that decides `ranks`, with its position in the file. It is empty if no single word does."""
    cpus: int | None
    """The CPUs that the job holds on the host."""
    gpus: int | None
    """The GPUs that the ranks can see."""
    gpus_origin: str | None
    variables: Mapping[str, str]
    """The ranks' environment."""
    expects_gpu_per_rank: bool
    """The count is one that is normally set to the number of GPUs, as `--nproc_per_node` or a pod's slots are."""
    group: Group | None = None
    """None if the launch line is not in the file, as when it is in an image's entrypoint."""
    launcher: Launcher | None = None
    """The launcher that numbers the ranks."""
    role: "Container | None" = None
    """The container that runs the ranks, if the host is a pod."""
    name: str = ""
    """The host's name, if its ranks were probed. Otherwise the placement follows from the request."""
    threads: Threads | None = None
    masks: tuple[RankCpus, ...] = ()
    binder: Binder | None = None
    bindable: int | None = None
    """The CPUs that the ranks could be bound to. That is fewer than `cpus` if Slurm counts more than the host has."""
    threads_per_core: int = 1
    is_whole_job: bool = False
    """Slurm chooses the number of nodes, so `ranks` and `cpus` are those of the whole job."""

    @property
    def host(self) -> str:
        """Return the host as a sentence names it."""
        if self.is_whole_job:
            return "the job"
        return self.role.name if self.role else "a node"
