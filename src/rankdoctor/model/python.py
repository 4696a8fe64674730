"""Facts about a job's Python, script and imports, read from outside the interpreter."""

from typing import Literal

from msgspec import Struct, field

from rankdoctor.model.loads import Place


class Import(Struct, frozen=True):
    """A module that the job imports and its Python does not have."""

    module: str
    place: Place | None = None
    """The place is None if the command line names the module."""
    certain: bool = True
    """This is False if the import is guarded, or is on a branch that the job may not take."""
    by: str | None = None
    """This call imports the module for the job, because no launcher has set torch's rank variables."""
    parent: str | None = None
    """For a dotted name, its package was found in this file or directory."""
    may_come: bool = False
    """The import is reached, but the job may have provided the module first: it has run a command, written files or
    changed its path in a way that cannot be followed.
    """


class BrokenImport(Struct, frozen=True):
    """An import among the job's own files that is certainly reached, and cannot work."""

    place: Place
    package: str
    """This is the importing file's package, or the module that lacks `name`."""
    name: str = ""
    """The name is empty for a relative import that leads out of `package`."""
    path: str = ""
    """This is the path of the module that lacks `name`."""
    near: tuple[str, ...] = ()
    """The module has these files of that name, with a suffix that this Python does not accept."""


class Read(Struct, frozen=True):
    """A place where the job reads an environment variable that it does not set itself."""

    name: str
    place: Place
    required: bool
    """The job fails here if the variable is unset, because there is no fallback."""
    certain: bool = True
    """The line is reached whenever `given` holds. This is False under a condition that cannot be evaluated."""
    given: tuple[tuple[str, str, str], ...] = ()
    """All these conditions on the environment must hold to reach the line. Each is (variable, test, operand).

    The tests are `set`, `unset`, `==`, `!=`, and the numeric `>` and `<=`. A comparison that the job would
    make on a default value has been resolved into these, so an absent variable fails `==` and `>` and passes
    `!=` and `<=`.
    """
    by: str | None = None
    """This framework call reads the variable for the job, such as `torch.distributed.init_process_group`."""


class Parser(Struct, frozen=True):
    """The script's `argparse` parser, if all of its options could be read."""

    place: Place
    options: tuple[str, ...]
    strict: bool
    """The parser rejects options that it does not know."""
    abbreviates: bool = True
    local_rank: Place | None = None
    """The parser declares `--local-rank` or `--local_rank` here."""
    local_rank_required: bool = False
    takes_any_option: bool = True
    """An argument may take options that the parser does not declare, as with `argparse.REMAINDER`."""
    required: tuple[tuple[str, ...], ...] = ()
    """These are the names of each option that must be given."""
    choices: dict[str, tuple[str, ...]] = {}
    """These are the values that an option accepts, if the parser lists them."""


Conditions = tuple[tuple[str, str, str], ...]
"""A set of conditions that all hold, as in `Read.given`. The test `maybe` marks one that cannot be evaluated."""


class Assignment(Struct, frozen=True):
    """The job sets a variable that its rendezvous or its backend reads."""

    name: str
    """The name is `*` if code that was not read may have set any variable."""
    value: str | None = None
    """The value is None if it cannot be evaluated."""
    ways: tuple[Conditions, ...] = ((),)
    """The assignment happens if any of these holds."""
    place: Place | None = None
    literal: bool = False
    """The value does not come from the environment."""


class InitCall(Struct, frozen=True):
    """A call of `torch.distributed.init_process_group`."""

    place: Place
    ways: tuple[Conditions, ...] = ((),)
    """The call is reached if any of these holds."""
    guarded: bool = False
    """The job continues if the call fails."""
    backends: tuple[str, ...] | None = None
    """The backend is one of these, in lower case, where "" is torch's default.

    None means that it cannot be evaluated.
    """
    method: str | None = None
    """This is `env://`, a whole address, the scheme alone (`tcp://`) if the rest is unknown, or None, as with a store.
    """
    size: int | None = -1
    """This is the `world_size` argument: -1 to use the environment's, or None if it cannot be evaluated."""
    rank: int | None = -1
    """This is the `rank` argument, like `size`. If `torch.multiprocessing.spawn` numbers the ranks, it is the first."""
    sets: tuple[Assignment, ...] = ()
    """The job has made these assignments by then, in order, to `MASTER_*`, `RANK`, `WORLD_SIZE`, `GLOO_*`, `NCCL_*` and
    `TORCH*`.
    """


class GpuUse(Struct, frozen=True):
    """A call in the job's own code that concerns a GPU."""

    kind: Literal["uses", "names", "tests", "compiles", "builds"]
    """uses: the call fails without a GPU.
    names: it names a device.
    tests: it asks whether there is a GPU.
    compiles: it compiles CUDA code at run time.
    builds: it declares an extension for setuptools."""
    place: Place
    ways: tuple[Conditions, ...] = ((),)
    device: int | str | None = None
    """This is the device's index, or the variable that holds it."""


class PackageConflict(Struct, frozen=True):
    """An installed or missing distribution that may keep an import from working."""

    kind: Literal["absent", "version", "python", "hides", "lacks", "shadows"]
    """absent, version: `by` requires `wanted`.
    python: the distribution is built for the Python version `wanted`.
    hides: it comes before the version `wanted`, which is in the directory `by`.
    lacks: its module `by` seems to have no `wanted`.
    shadows: the job's file `by` has the name of a standard module."""
    module: str
    """This import of the job's leads to the distribution."""
    name: str
    version: str
    directory: str = field(name="folder")
    wanted: str
    by: str = ""
    way: Literal["user", "PYTHONPATH"] | None = None
    """This says how `directory` gets on the path, if it is not the environment's own."""


class PythonFacts(Struct, frozen=True):
    """The interpreter and what the walk through the job's code found."""

    executable: str
    version: tuple[int, ...] = ()
    prefix: str = ""
    start_error: str | None = None
    """The interpreter printed this when it failed to start. Nothing else is known in that case."""
    script: str | None = None
    script_state: Literal["present", "absent", "unreadable"] = "present"
    syntax_error: tuple[Place, str] | None = None
    """The job's interpreter reports this error in one of the job's own files that it certainly compiles."""
    packages: dict[str, str] = {}
    """This maps each top-level module that the job imports, outside the standard library, to its directory."""
    versions: dict[str, str] = {}
    """This holds the versions of the known frameworks that are installed."""
    missing: tuple[Import, ...] = ()
    broken: BrokenImport | None = None
    misfits: tuple[PackageConflict, ...] = ()
    reads: tuple[Read, ...] = ()
    parser: Parser | None = None
    mpi_start: tuple[Place | None, bool] | None = None
    """This says where the job initialises MPI, and whether it certainly does."""
    rendezvous: tuple[InitCall, ...] = ()
    gpu_uses: tuple[GpuUse, ...] = ()
    sets_visible: str | bool = False
    """This is the value that the job assigns to CUDA_VISIBLE_DEVICES, or True if it cannot be evaluated."""
    gaps: tuple[str, ...] = ()
    """These describe what the walk could not follow, such as a dynamic import or a file past the limit."""
    cut_off: tuple[str, ...] = ()
    """In these gaps a limit left some of the job's own code unread. They make a check incomplete."""
    code: dict[str, int] = {}
    """This maps the job's own files to their checksums. A large project has only its first files here."""
