"""Where a launch's ranks run, as the report gives it."""

from msgspec import Struct


class RankBinding(Struct, frozen=True, kw_only=True):
    """The ranks of one host that have the same CPUs and GPUs."""

    ranks: tuple[int, ...]
    cpus: str
    """A list such as `0-3,8`."""
    gpus: str | None = None
    """Their CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES, if it is set."""


class RankMap(Struct, frozen=True, kw_only=True):
    """The hosts on which one program's ranks are placed alike. The counts are those of one host."""

    program: str
    hosts: tuple[str, ...] = ()
    """It is empty if the ranks were not started. The counts then follow from the request."""
    ranks: int
    threads: int | None = None
    """Those of each rank, if something sets their number."""
    cpus: int | None = None
    """The CPUs that the job holds."""
    gpus: int | None = None
    is_whole_job: bool = False
    """Slurm will choose the number of nodes, so the counts are those of the whole job."""
    bindings: tuple[RankBinding, ...] = ()
    """Those of the first host."""
