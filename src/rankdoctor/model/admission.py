"""What the scheduler says about a job that has not been submitted."""

from msgspec import Struct

from rankdoctor.model.slurm_job import Gap, Obstacle


class NodeKind(Struct, frozen=True, kw_only=True):
    """Nodes of one size."""

    count: int
    cpus: int
    """Slurm counts each hardware thread as a CPU, unless the site has configured it to count cores."""
    threads_per_core: int = 1
    sockets: int = 1
    gpus: int = 0
    memory: int = 0


class Change(Struct, frozen=True):
    """A new value for one option, with which the job can start."""

    option: str
    value: str


class Admission(Struct, frozen=True, kw_only=True):
    """Whether a request can be granted, and on what nodes."""

    trial: str = ""
    """The command that tried the request, such as `sbatch --test-only`. It is empty if there was no answer."""
    refusal: str = ""
    """What that command said, if it rejected the request."""
    obstacles: tuple[Obstacle, ...] = ()
    changes: tuple[Change, ...] = ()
    """The nearest requests that have no obstacle, and that the trial accepts."""
    nodes: tuple[NodeKind, ...] = ()
    """The nodes of the job's partitions that are large enough for it, and have its features."""
    is_exclusive: bool = False
    """The job is given whole nodes, because of its options, its partition or the site's configuration."""
    gaps: tuple[Gap, ...] = ()

    @property
    def cpus_per_node(self) -> int | None:
        """Return the CPUs that each of its nodes has, unless that depends on which nodes it gets."""
        return _common({kind.cpus for kind in self.nodes})

    @property
    def gpus_per_node(self) -> int | None:
        """Return the GPUs that each of its nodes has, unless that depends on which nodes it gets."""
        return _common({kind.gpus for kind in self.nodes})


def _common(values: set[int]) -> int | None:
    return values.pop() if len(values) == 1 else None
