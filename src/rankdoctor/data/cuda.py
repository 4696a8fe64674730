"""The schema of `cuda.toml`."""

from functools import cache

from msgspec import Struct

from rankdoctor.data import load


class Record(Struct, forbid_unknown_fields=True):
    source: str


class Floors(Record):
    driver: dict[str, str]
    """The oldest driver for a toolkit, which from 11 on is named by its major version alone."""


class Vendor(Record):
    pattern: str
    """Matches the names of NVIDIA's own libraries. They choose their code by the GPU, and many are never called."""


class Integrated(Record):
    capabilities: list[int]
    """Those of the GPUs in Tegra chips, as `nvcc` spells them. They share no cubins with their major version."""
    unified: tuple[int, int]
    """The CUDA from which some of them run its cubins."""
    renamed: dict[int, int]


class OneEach(Record):
    conventions: list[str]
    """Launchers whose ranks by custom take the GPU of their local rank."""


class Cuda(Struct, forbid_unknown_fields=True):
    floors: Floors
    vendor: Vendor
    integrated: Integrated
    one_each: OneEach


@cache
def cuda() -> Cuda:
    return load("cuda", Cuda)
