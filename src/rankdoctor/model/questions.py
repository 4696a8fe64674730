"""The questions that a rule can ask the ranks, and the shapes of the answers."""

from collections.abc import Mapping
from typing import Any, ClassVar, Generic, Literal, TypeVar

from msgspec import Struct, field

from rankdoctor.model.launcher_env import Executable
from rankdoctor.model.loads import Fault, Load, Place, Trial
from rankdoctor.model.python import PythonFacts
from rankdoctor.model.resources import Resources

T = TypeVar("T")


class Question(Struct, Generic[T], frozen=True):
    """A request to the probe. Its fields are the arguments of the probe function that `by` names."""

    by: ClassVar[str]
    answer: ClassVar[Any]
    about: ClassVar[str]
    """This names what goes unchecked if there is no answer."""
    of_program: ClassVar[bool] = False
    """The probe function takes a Subject, which is large, instead of a plain Context."""
    collective: ClassVar[bool] = False
    """Every rank takes part, in a separate launch."""
    streams: ClassVar[bool] = False
    """The question is a collective whose function yields each rank's `TrialEvent`s.

    The answer collects them in a `TrialLog`.
    """
    confirms: ClassVar[bool] = False
    """The question is a real trial, which the proof of a fix repeats."""
    searches: ClassVar[bool] = False
    """The probe function also takes `search_locations.toml`, as its argument `where`."""


Asked = Mapping[Question[Any], set[str]]
"""The hosts to put each question to. An empty set means all hosts."""


class MpiLibrary(Struct, frozen=True):
    family: Literal["openmpi", "mpich"]
    vendor: str
    path: str
    version: str = ""


class Cpu(Struct, frozen=True):
    machine: str
    vendor: str
    flags: str
    """These are the CPU's instruction sets as the kernel lists them, separated by spaces."""


class CpuCounts(Struct, frozen=True):
    """How many CPUs a host has. As in Slurm and Linux, each hardware thread is a CPU."""

    online: int
    allowed: int
    """The rank's cgroup allows this many, whatever the rank is bound to."""
    per_core: int = 1


class Entry(Struct, frozen=True):
    """An entry of a search path that is not a plain directory."""

    variable: str
    text: str
    state: Literal["absent", "file", "stubs"]
    meant: str | None = None
    """The entry names these directories once `~` and variables are expanded, if they exist."""
    holds: tuple[str, ...] = ()
    """For a stubs directory, these are its versioned names, which are the ones that programs request."""


class Facts(Struct, frozen=True):
    """What every check reads on a host."""

    program: Executable | None = None
    wrapped: str | None = None
    """This argument is itself a program."""
    python: PythonFacts | None = None
    loads: tuple[Load, ...] = ()
    mpi: MpiLibrary | None = None
    starts_mpi: bool = False
    """The native program itself calls MPI_Init."""
    search_paths: tuple[Entry, ...] = ()
    workdir_missing: bool = False
    gpus: int = 0
    """The host has this many GPUs of the job's vendor, which is AMD if the job loads HIP, and otherwise NVIDIA."""
    cuda_paths: dict[str, str] = {}
    """This maps `libcuda.so.1` and the names of cuDNN's parts to the files that they load, where there is one."""
    room: Resources | None = None
    mpis: tuple[MpiLibrary, ...] = ()
    """These are all the MPI libraries in the process. `mpi` is the first."""
    cpu: Cpu | None = None
    cpu_counts: CpuCounts | None = None
    traits: dict[str, str] = {}
    """These should be equal on all the job's hosts: its packages' versions, its directories and its limits."""
    other_gpus: int = 0
    """The host has this many GPUs of the other vendor."""


class Basics(Question[Facts], frozen=True):
    by = "basics:facts"
    of_program = True
    answer = Facts
    about = "the program and its libraries"


class TryLoad(Question[Trial], frozen=True):
    by = "trials.loads:load"
    of_program = True
    answer = Trial
    about = "a trial of what is predicted to fail"
    confirms = True

    key: str


class LoaderFix(Struct, frozen=True):
    """Additions to LD_LIBRARY_PATH, at its front and back, and to LD_PRELOAD."""

    front: tuple[str, ...] = ()
    back: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()


class Copy(Struct, frozen=True):
    path: str
    soname: str | None = None
    """The soname is None if the file is not a library."""
    cure: LoaderFix | None = None
    """According to the loader model, this change makes the load succeed with this file."""
    then: Fault | None = None
    """This is what fails with this file. If there is also a `cure`, it is a missing library that has several builds."""
    on_path: bool = False
    """The loader's search would reach this file if an earlier one did not match."""
    tried: bool = True
    """This is False if there were too many copies, or too little time, to try this one on the model."""
    build: str = ""
    """Copies have the same value here if they, and the files that they bring into the process, are identical."""
    replaces: str | None = None
    """The job now loads this file under that name."""
    files: tuple[str, ...] = ()
    """These are the real paths of this copy and of the files that are loaded only for it."""
    needs: tuple[str, ...] = ()
    """Those files request these names."""
    mpis: tuple[MpiLibrary, ...] = ()
    """The process has these MPI libraries when it uses this copy."""


class Search(Struct, frozen=True):
    """The files on a host that could replace a library at fault."""

    copies: tuple[Copy, ...] = ()
    """These are other files with the same name."""
    relatives: tuple[Copy, ...] = ()
    """The names of these files differ only in the version."""
    parents: tuple[Copy, ...] = ()
    """These are other copies of the libraries that request it, with which the load succeeds."""
    complete: bool = True
    """This is False if the search ran out of time."""


class Repairs(Question[dict[str, Search]], frozen=True):
    by = "repair:search"
    of_program = True
    answer = dict[str, Search]
    about = "other copies of the libraries at fault"
    searches = True

    hints: tuple[str, ...]


class Replacements(Question[Search], frozen=True):
    by = "repair:replacements"
    of_program = True
    answer = Search
    about = "other builds of a library"
    searches = True

    hints: tuple[str, ...]
    chain: tuple[str, ...]
    """These libraries load, but one of them should be replaced by another build."""


class Programs(Question[tuple[Executable, ...]], frozen=True):
    by = "search_locations:programs"
    answer = tuple[Executable, ...]
    about = "other copies of a program"
    searches = True

    hints: tuple[str, ...]
    pattern: str


class Packages(Question[tuple[str, ...]], frozen=True):
    by = "search_locations:packages"
    answer = tuple[str, ...]
    about = "other copies of a Python package"
    searches = True

    hints: tuple[str, ...]
    module: str


class Listing(Question[dict[str, tuple[str, ...]]], frozen=True):
    by = "host.search_paths:listing"
    answer = dict[str, tuple[str, ...]]
    about = "the directories that the ranks' search paths lack"

    directories: tuple[str, ...] = field(name="folders")


class Mentions(Question[dict[str, tuple[Place, ...]]], frozen=True):
    by = "mentions:find"
    answer = dict[str, tuple[Place, ...]]
    about = "how the program divides its work"

    paths: tuple[str, ...]
    patterns: tuple[tuple[str, str], ...]
    """Each has a name, by which the answer gives its distinct matches."""


class Guard(Struct, frozen=True):
    """A test for an interactive shell."""

    place: Place
    returns: bool
    """The guard returns from the file. Otherwise it opens a block."""


class Setting(Struct, frozen=True):
    """A line of a start-up file that sets a variable."""

    name: str
    value: str
    place: Place
    guard: Guard | None = None
    read_by: Literal["", "login", "interactive"] = ""
    """Only this kind of shell reads the file."""


class Startup(Question[tuple[Setting, ...]], frozen=True):
    by = "host.startup:settings"
    answer = tuple[Setting, ...]
    about = "the shells' start-up files"


class MpiInitResult(Struct, frozen=True):
    """The result of a trial `MPI_Init`, with the size of `MPI_COMM_WORLD`."""

    outcome: Literal["started", "aborted", "unknown"]
    size: int = 0
    message: str = ""


class StartMpi(Question[MpiInitResult], frozen=True):
    by = "mpi.world_size:size"
    of_program = True
    answer = MpiInitResult
    about = "a trial start of the job's MPI library"
    collective = True
    confirms = True
