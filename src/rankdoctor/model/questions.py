"""The questions that a rule can have put to the ranks, and the shapes of the answers.

A Need's fields are the arguments of the probe's function that `by` names.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Generic, Literal, TypeVar

from msgspec import Struct, field

from rankdoctor.model.launcher_env import Executable
from rankdoctor.model.loads import Fault, Load, Place, Trial
from rankdoctor.model.python import PythonFacts
from rankdoctor.model.resources import Resources

T = TypeVar("T")


class Question(Struct, Generic[T], frozen=True):
    by: ClassVar[str]
    answer: ClassVar[Any]
    about: ClassVar[str]
    """What goes unchecked without it."""
    of_program: ClassVar[bool] = False
    """Its function takes a Subject, which is large, and not a plain Context."""
    collective: ClassVar[bool] = False
    """Every rank takes part, in a launch of its own."""
    streams: ClassVar[bool] = False
    """It is a collective whose function yields each rank's `Event`s. The answer is their `Course`."""
    confirms: ClassVar[bool] = False
    """It is a real trial, which the proof of a fix repeats."""
    searches: ClassVar[bool] = False
    """Its function also takes `places.toml`, as `where`."""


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
    """Its instruction sets as the kernel lists them, with spaces between."""


class Entry(Struct, frozen=True):
    """An entry of a search path that is not a plain directory."""

    variable: str
    text: str
    state: Literal["absent", "file", "stubs"]
    meant: str | None = None
    """The directories that it names once `~` and variables are expanded, if they exist."""
    holds: tuple[str, ...] = ()
    """In a stubs directory: the versioned names, which are the ones that programs ask for."""


class Facts(Struct, frozen=True):
    """What every check reads on a host."""

    program: Executable | None = None
    wrapped: str | None = None
    """An argument that is itself a program."""
    python: PythonFacts | None = None
    loads: tuple[Load, ...] = ()
    mpi: MpiLibrary | None = None
    starts_mpi: bool = False
    """The native program itself calls MPI_Init."""
    search_paths: tuple[Entry, ...] = ()
    workdir_missing: bool = False
    gpus: int = 0
    cuda_paths: dict[str, str] = {}
    """The files that `libcuda.so.1` and the names of cuDNN's parts lead to, where they lead to one."""
    room: Resources | None = None
    mpis: tuple[MpiLibrary, ...] = ()
    """Every MPI library in the process. `mpi` is the first."""
    cpu: Cpu | None = None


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


class Cure(Struct, frozen=True):
    """Additions to LD_LIBRARY_PATH, at its front and back, and to LD_PRELOAD."""

    front: tuple[str, ...] = ()
    back: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()


class Copy(Struct, frozen=True):
    path: str
    soname: str | None = None
    """None when the file is no library."""
    cure: Cure | None = None
    """What makes the load pass with this file, by the loader model."""
    then: Fault | None = None
    """What goes wrong with it. Beside a cure, this is a missing library of which there are several builds."""
    on_path: bool = False
    """The loader's search would come to it, were it not for an earlier file."""
    tried: bool = True
    """False when there were too many copies, or too little time, to try this one on the model."""
    build: str = ""
    """A text that copies share if they, and the files that they bring into the process, are identical."""
    replaces: str | None = None
    """The file that the job loads now under that name."""
    files: tuple[str, ...] = ()
    """The real paths of this copy and of the files that are loaded only for it."""
    needs: tuple[str, ...] = ()
    """The names that those files ask for."""
    mpis: tuple[MpiLibrary, ...] = ()
    """The MPI libraries that the process has with this copy."""


class Search(Struct, frozen=True):
    """What a host has in the place of a library at fault."""

    copies: tuple[Copy, ...] = ()
    """Other files of that name."""
    relatives: tuple[Copy, ...] = ()
    """Files whose name differs in the version alone."""
    parents: tuple[Copy, ...] = ()
    """Other copies of the libraries that ask for it, with which the load passes."""
    complete: bool = True
    """False when the time for looking ran out."""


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
    """The libraries that load, and of which one should give way to another build."""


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


class Guard(Struct, frozen=True):
    """A test for an interactive shell."""

    place: Place
    returns: bool
    """It ends the file. Otherwise it opens a block."""


class Setting(Struct, frozen=True):
    """A line of a start-up file that sets a variable."""

    name: str
    value: str
    place: Place
    guard: Guard | None = None
    read_by: Literal["", "login", "interactive"] = ""
    """The only kind of shell that reads the file."""


class Startup(Question[tuple[Setting, ...]], frozen=True):
    by = "host.startup:settings"
    answer = tuple[Setting, ...]
    about = "the shells' start-up files"


class World(Struct, frozen=True):
    outcome: Literal["started", "aborted", "unknown"]
    size: int = 0
    message: str = ""


class StartMpi(Question[World], frozen=True):
    by = "mpi.world_size:size"
    of_program = True
    answer = World
    about = "a trial start of the job's MPI library"
    collective = True
    confirms = True
