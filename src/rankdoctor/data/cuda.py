"""The schema of `cuda.toml`."""

from functools import cache

from msgspec import Struct

from rankdoctor.data import load


class Record(Struct, forbid_unknown_fields=True):
    source: str


class Floors(Record):
    driver: dict[str, str]
    """This gives the oldest driver for each toolkit. From CUDA 11 on, the key is the major version alone."""


class Stack(Record):
    """What the GPU rules need to know of one vendor's software."""

    vendor: str
    platform: str
    init: str
    """This call starts the driver."""
    driver: str
    """This is the name of the library that has that call."""
    runtime: str
    """This matches the name of the runtime's library."""
    torch: str
    """This matches the name of torch's library for these GPUs."""
    own_libraries: str
    """This matches the names of the vendor's own libraries.

    They choose their code by the GPU, and many are never called.
    """
    masks: list[list[str]]
    """These variables select GPUs. From each list the first that is set applies, to what the lists before it leave."""
    signs: str
    """This matches words of a job's script or request that show which GPUs it is for, in any letter case."""
    if_no_device: str
    if_failed: str
    """This and `if_no_device` are the advice for a driver that finds no GPU, and for one that fails."""
    unread_masks: list[str] = []
    """These look like masks, but the runtime does not read them."""


class Gfx(Record):
    generic: dict[str, str]
    """Code for each of these targets runs on the GPUs that the pattern matches."""
    relatives: dict[str, str]
    """The Radeons that each pattern matches usually run code for that target, if the runtime is told to try."""


class Redirects(Record):
    packages: frozenset[str]
    """These make `torch.cuda` and the `nccl` backend work on another accelerator, with a torch for the CPU."""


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
    nvidia: Stack
    amd: Stack
    gfx: Gfx
    redirects: Redirects
    integrated: Integrated
    one_each: OneEach


@cache
def cuda() -> Cuda:
    return load("cuda", Cuda)
