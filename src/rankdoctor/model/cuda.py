"""Questions about a host's GPU driver and a job's CUDA files, and the shapes of the answers."""

from msgspec import Struct

from rankdoctor.model.questions import Question

Version = tuple[int, ...]
Capability = tuple[int, int]


class Gpu(Struct, frozen=True):
    name: str
    capability: Capability
    exclusive: bool = False
    """Its compute mode admits one process."""


class Driver(Struct, frozen=True):
    """What one `libcuda` says."""

    path: str
    """With links resolved."""
    result: int | None = None
    """Of `cuInit`. None when there was no answer, and `trouble` says why."""
    trouble: str = ""
    cuda: Version = ()
    """The newest CUDA that it supports."""
    gpus: tuple[Gpu, ...] = ()
    unmasked: int = 0
    """When CUDA_VISIBLE_DEVICES leaves no GPU: how many there are without it."""
    module: str = ""
    """The release of the loaded kernel module."""
    nvml: int | None = None
    """The result of `nvmlInit_v2`."""
    nvml_path: str = ""


class AskDriver(Question[Driver], frozen=True):
    by = "gpu.driver:ask"
    answer = Driver
    about = "the GPU driver"

    path: str
    visible: str | None
    """CUDA_VISIBLE_DEVICES; None to leave it unset."""
    only_for: tuple[str, ...] = ()
    """Leave the driver alone unless one of these files, if any are given, has device code."""


class OtherDrivers(Question[dict[str, Driver]], frozen=True):
    """The drivers that start, by the directory to put first; "" for what loads once `path`'s directory is off the
    path."""

    by = "gpu.driver:others"
    answer = dict[str, Driver]
    about = "other copies of the GPU driver's library"

    path: str
    visible: str | None


class Code(Struct, frozen=True):
    """The device code in one file. Targets are spelt as `nvcc` does, less the prefix: `80`, `90a`."""

    size: int
    cubins: tuple[str, ...] = ()
    ptx: dict[str, Version] = {}
    """For each target, the oldest PTX ISA in which it is written."""
    whole: bool = True
    """Every entry was read and understood."""
    toolkit: Version = ()
    """The release of the compiler, where the code names it."""


class DeviceCode(Question[dict[str, Code]], frozen=True):
    by = "gpu.cuda_files:device_code"
    answer = dict[str, Code]
    about = "the GPU code in the job's libraries"

    paths: tuple[str, ...]


class Release(Struct, frozen=True):
    version: Version = ()
    """For a framework's library: the CUDA that it was built for."""
    size: int = 0
    cudnn: Version = ()
    """For a framework's library: the cuDNN that its wheel pins."""


class Releases(Question[dict[str, Release]], frozen=True):
    by = "gpu.cuda_files:releases"
    answer = dict[str, Release]
    about = "the versions of the job's CUDA libraries"

    paths: tuple[str, ...]


class Compiler(Struct, frozen=True):
    home: str = ""
    """The toolkit that torch would choose, if any."""
    chosen_by: str = ""
    version: Version = ()
    absent: bool = False
    others: dict[str, Version] = {}
    """Other toolkits, by their directory."""


class AskCompiler(Question[Compiler], frozen=True):
    by = "gpu.cuda_files:compiler"
    answer = Compiler
    about = "the CUDA compiler"
