"""What a job's Python, script and imports are, read from outside the interpreter."""

from typing import Literal

from msgspec import Struct, field

from rankdoctor.model.loads import Place


class Import(Struct, frozen=True):
    """A module that the job imports and its Python does not have."""

    module: str
    place: Place | None = None
    """None when the command line names it."""
    certain: bool = True
    """False when the import is guarded, or lies on a path that the job may not take."""
    by: str | None = None
    """The call that imports it for the job, since no launcher has set torch's rank variables."""
    parent: str | None = None
    """For a dotted name: the file or directory that its package was found in."""
    may_come: bool = False
    """It would be certain, but the job has first run a command, written files or changed its path out of sight."""


class BrokenImport(Struct, frozen=True):
    """An import among the job's own files that is certainly reached, and cannot work."""

    place: Place
    package: str
    """That of the importing file, or the module that lacks `name`."""
    name: str = ""
    """Empty for a relative import that leads out of `package`."""
    path: str = ""
    """Where the module is that lacks `name`."""
    near: tuple[str, ...] = ()
    """Its files of that name, with a suffix that this Python does not take."""


class Read(Struct, frozen=True):
    """A place where the job reads an environment variable that it does not set itself."""

    name: str
    place: Place
    required: bool
    """The job fails here when the variable is absent: there is no fallback."""
    certain: bool = True
    """The line is reached whenever `given` holds. False under a condition that cannot be evaluated."""
    given: tuple[tuple[str, str, str], ...] = ()
    """Conditions on the environment, all of which lead here: (variable, test, operand).

    The tests are `set`, `unset`, `==`, `!=`, and the numeric `>` and `<=`. A comparison that the job would
    make on a default value has been resolved into these, so an absent variable fails `==` and `>` and passes
    `!=` and `<=`.
    """
    by: str | None = None
    """The framework call that reads it for the job, such as `torch.distributed.init_process_group`."""


class Parser(Struct, frozen=True):
    """The script's `argparse` parser, where all of its options could be read."""

    place: Place
    options: tuple[str, ...]
    strict: bool
    """It rejects options that it does not know."""
    abbreviates: bool = True
    local_rank: Place | None = None
    """Where it declares a spelling of `--local-rank`."""
    local_rank_required: bool = False


Way = tuple[tuple[str, str, str], ...]
"""Conditions that all hold, as in `Read.given`. The test `maybe` stands for one that cannot be evaluated."""


class Assignment(Struct, frozen=True):
    """The job sets a variable that its rendezvous or its backend reads."""

    name: str
    """`*` when code out of sight may have set any."""
    value: str | None = None
    """None when it cannot be evaluated."""
    ways: tuple[Way, ...] = ((),)
    """It happens when any of these holds."""
    place: Place | None = None
    literal: bool = False
    """The value does not come from the environment."""


class Rendezvous(Struct, frozen=True):
    """A call of `torch.distributed.init_process_group`."""

    place: Place
    ways: tuple[Way, ...] = ((),)
    """It is reached when any of these holds."""
    guarded: bool = False
    """The job carries on if it fails."""
    backends: tuple[str, ...] | None = None
    """The backend is one of these, in lower case; "" is torch's default. None when it cannot be evaluated."""
    method: str | None = None
    """`env://`, a whole address, the scheme alone (`tcp://`) if the rest is not known, or None, as with a store."""
    size: int | None = -1
    """Its `world_size`: -1 for that of the environment, None when it cannot be evaluated."""
    rank: int | None = -1
    """Likewise. Where `torch.multiprocessing.spawn` numbers the ranks, it is the first of them."""
    sets: tuple[Assignment, ...] = ()
    """What the job has set by then, in order: `MASTER_*`, `RANK`, `WORLD_SIZE`, `GLOO_*`, `NCCL_*`, `TORCH*`."""


class GpuUse(Struct, frozen=True):
    """A call in the job's own code that concerns a GPU."""

    kind: Literal["uses", "names", "tests", "compiles", "builds"]
    """uses: it fails without one. names: it spells a device. tests: it asks whether there is one.
    compiles: it compiles CUDA code as it runs. builds: it declares an extension for setuptools."""
    place: Place
    ways: tuple[Way, ...] = ((),)
    device: int | str | None = None
    """The device's index, or the variable that holds it."""


class Misfit(Struct, frozen=True):
    """An installed distribution, or the lack of one, that may keep an import from working."""

    kind: Literal["absent", "version", "python", "hides", "lacks", "shadows"]
    """absent, version: `by` requires `wanted`. python: it is built for the Python `wanted`.
    hides: it comes before the version `wanted`, which is in the directory `by`.
    lacks: its module `by` seems to have no `wanted`. shadows: the job's file `by` is named like a standard module."""
    module: str
    """The job's import that leads to it."""
    name: str
    version: str
    directory: str = field(name="folder")
    wanted: str
    by: str = ""
    way: Literal["user", "PYTHONPATH"] | None = None
    """How `directory` gets on the path, if it is not the environment's own."""


class PythonFacts(Struct, frozen=True):
    """The interpreter and what the walk through the job's code found."""

    executable: str
    version: tuple[int, ...] = ()
    prefix: str = ""
    start_error: str | None = None
    """What the interpreter printed when it could not start; nothing else is known then."""
    script: str | None = None
    script_state: Literal["present", "absent", "unreadable"] = "present"
    syntax_error: tuple[Place, str] | None = None
    """In a file of the job's own that it certainly compiles, in the words of the job's interpreter."""
    packages: dict[str, str] = {}
    """Top-level modules outside the standard library that the job imports, and the directory that has each."""
    versions: dict[str, str] = {}
    """Versions of the known frameworks that are installed."""
    missing: tuple[Import, ...] = ()
    broken: BrokenImport | None = None
    misfits: tuple[Misfit, ...] = ()
    reads: tuple[Read, ...] = ()
    parser: Parser | None = None
    mpi_start: tuple[Place | None, bool] | None = None
    """Where the job initialises MPI, and whether it certainly does."""
    rendezvous: tuple[Rendezvous, ...] = ()
    gpu_uses: tuple[GpuUse, ...] = ()
    sets_visible: str | bool = False
    """The job assigns CUDA_VISIBLE_DEVICES: the value, or True if that cannot be evaluated."""
    gaps: tuple[str, ...] = ()
    """What the walk could not follow, for people: a dynamic import, a file past the limit."""
    cut_off: tuple[str, ...] = ()
    """The gaps in which the job's own code was left unread at a limit. They make a check incomplete."""
