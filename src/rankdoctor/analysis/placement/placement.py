"""The ranks of one launch on its busiest host, and the CPUs and GPUs that they have there."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Launcher

if TYPE_CHECKING:
    from rankdoctor.jobfiles.kubernetes.shapes import Container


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

    @property
    def host(self) -> str:
        """Return the host as a sentence names it."""
        return self.role.name if self.role else "a node"
