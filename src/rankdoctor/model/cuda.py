"""Questions about a host's GPU driver and a job's GPU libraries, and the shapes of the answers."""

from msgspec import Struct

from rankdoctor.model.questions import Question

Version = tuple[int, ...]
Capability = tuple[int, int]


class Gpu(Struct, frozen=True):
    name: str
    capability: Capability
    exclusive: bool = False
    """The GPU's compute mode allows only one process."""
    gfx: str = ""
    """An AMD GPU has this target, such as `gfx90a:sramecc+:xnack-`, instead of a capability."""


class Driver(Struct, frozen=True):
    """What one `libcuda` or `libamdhip64` reports."""

    path: str
    """Links in the path are resolved."""
    result: int | None = None
    """This is the result of `cuInit` or `hipInit`. It is None if there was no answer, and `trouble` then says why."""
    trouble: str = ""
    cuda: Version = ()
    """This is the newest CUDA version that the driver supports."""
    gpus: tuple[Gpu, ...] = ()
    unmasked: int = 0
    """If the mask hides every GPU, this many are visible without it."""
    module: str = ""
    """This is the release of the loaded kernel module."""
    nvml: int | None = None
    """This is the result of `nvmlInit_v2`."""
    nvml_path: str = ""
    nvml_trouble: str = ""
    """This is the loader's message if NVML does not load."""
    closed: dict[str, str] = {}
    """The ranks need these device files of AMD's driver and cannot open them. Each comes with the reason."""
    hardware: tuple[str, ...] = ()
    """The kernel gives these targets for the host's AMD GPUs, whatever HSA_OVERRIDE_GFX_VERSION says."""


class AskDriver(Question[Driver], frozen=True):
    by = "gpu.driver:ask"
    answer = Driver
    about = "the GPU driver"

    path: str
    visible: str | None
    """This is the value for CUDA_VISIBLE_DEVICES, or None to leave it unset."""
    only_for: tuple[str, ...] = ()
    """If files are given, the driver is started only if one of them has device code."""


class AskHip(Question[Driver], frozen=True):
    by = "gpu.hip:ask"
    answer = Driver
    about = "the GPU driver"

    path: str
    visible: str | None
    """This is the value for ROCR_VISIBLE_DEVICES, or None to leave it unset. The other masks are unset."""


class OtherDrivers(Question[dict[str, Driver]], frozen=True):
    """Asks for the other drivers that start, keyed by the directory to put first on the path.

    The key "" is for the driver that loads once `path`'s directory is removed from the path.
    """

    by = "gpu.driver:others"
    answer = dict[str, Driver]
    about = "other copies of the GPU driver's library"

    path: str
    visible: str | None


class Code(Struct, frozen=True):
    """The device code in one file. Targets are written as for `nvcc`, without the prefix: `80`, `90a`."""

    size: int
    cubins: tuple[str, ...] = ()
    ptx: dict[str, Version] = {}
    """This maps each target to the oldest PTX ISA version in which it is written."""
    whole: bool = True
    """Every entry was read and understood."""
    toolkit: Version = ()
    """This is the compiler's release, if the code names it."""
    gfx: tuple[str, ...] = ()
    """These are the targets of code for AMD's GPUs, such as `gfx90a:xnack-`."""


class DeviceCode(Question[dict[str, Code]], frozen=True):
    by = "gpu.cuda_files:device_code"
    answer = dict[str, Code]
    about = "the GPU code in the job's libraries"

    paths: tuple[str, ...]


class Release(Struct, frozen=True):
    version: Version = ()
    """For a framework's library, this is the CUDA version that it was built for."""
    size: int = 0
    cudnn: Version = ()
    """For a framework's library, this is the cuDNN version that its wheel pins."""


class Releases(Question[dict[str, Release]], frozen=True):
    by = "gpu.cuda_files:releases"
    answer = dict[str, Release]
    about = "the versions of the job's CUDA libraries"

    paths: tuple[str, ...]


class Compiler(Struct, frozen=True):
    home: str = ""
    """This is the toolkit that torch would choose, if any."""
    chosen_by: str = ""
    version: Version = ()
    absent: bool = False
    others: dict[str, Version] = {}
    """This maps the directories of other toolkits to their versions."""


class AskCompiler(Question[Compiler], frozen=True):
    by = "gpu.cuda_files:compiler"
    answer = Compiler
    about = "the CUDA compiler"
