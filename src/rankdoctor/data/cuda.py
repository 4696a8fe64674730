"""The schema of `cuda.toml`."""

from functools import cache

from msgspec import Struct

from rankdoctor.data import load


class Record(Struct, forbid_unknown_fields=True):
    source: str


class Floors(Record):
    driver: dict[str, str]
    """This gives the oldest driver for each toolkit. From CUDA 11 on, the key is the major version alone."""


class Vendor(Record):
    pattern: str
    """This matches the names of NVIDIA's own libraries.

    They choose their code by the GPU, and many are never called.
    """


class Integrated(Record):
    capabilities: list[int]
    """These are the compute capabilities of Tegra GPUs, as `nvcc` writes them.

    They cannot run the other cubins of their major version.
    """
    unified: tuple[int, int]
    """From this CUDA version on, some of them can run those cubins."""
    renamed: dict[int, int]


class OneEach(Record):
    conventions: list[str]
    """The ranks of these launchers conventionally use the GPU of their local rank."""


class Cuda(Struct, forbid_unknown_fields=True):
    floors: Floors
    vendor: Vendor
    integrated: Integrated
    one_each: OneEach


@cache
def cuda() -> Cuda:
    return load("cuda", Cuda)
