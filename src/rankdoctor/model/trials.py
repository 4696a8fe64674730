"""The real trials of `--deep`: imports, connections and an all-reduce."""

from typing import Literal

from msgspec import Struct

from rankdoctor.model.loads import Place
from rankdoctor.model.questions import Question
from rankdoctor.model.streams import Course


class Statement(Struct, frozen=True):
    """An import, or a `dlopen`, that the job's own code makes."""

    action: str
    """For people: "import torch"."""
    target: str
    place: Place | None = None
    certain: bool = True
    """False when the job may not get there."""


class Imported(Struct, frozen=True):
    """The statements were made in the job's order, with the uncertain ones last, as far as the first that failed."""

    outcome: Literal["passed", "failed", "unknown"]
    passed: int = 0
    stopped_at: Statement | None = None
    message: str = ""
    prepared: bool = False
    """Before that statement the job's own code changes a module or a variable, which the trial did not."""
    shadow: tuple[str, str] | None = None
    """A standard module that a file of the job's hides, and the name that the statement needs from it."""


class TryImports(Question[Imported], frozen=True):
    by = "trials.imports:every"
    of_program = True
    answer = Imported
    about = "a trial of the job's imports"
    confirms = True


class Endpoint(Struct, frozen=True):
    """Where a host can be listened on."""

    port: int
    """One that the kernel has just picked."""
    named: str | None = None
    """The address of the host's own name, if it has one that the host can bind."""
    is_master: bool = False
    """The job's master address is one of this host's."""


class Endpoints(Question[Endpoint], frozen=True):
    by = "trials.connections:endpoint"
    answer = Endpoint
    about = "the addresses for the trials between ranks"

    master: str | None
    """None stands for the rank's MASTER_ADDR."""


class TryConnections(Question[Course], frozen=True, cache_hash=True):
    by = "trials.connections:attempt"
    answer = Course
    about = "a trial of the connections between hosts"
    collective = streams = True

    rank_variable: str
    ring: tuple[tuple[int, int, tuple[str, ...]], ...]
    """For each host: the rank that acts for it, a fresh port, and its addresses."""
    master: tuple[int, str | None, str | None] | None
    """The rank that listens on the job's own port, and the address and port; None stands for the rank's variable."""


class TryAllReduce(Question[Course], frozen=True, cache_hash=True):
    by = "trials.allreduce:attempt"
    of_program = True
    answer = Course
    about = "a trial all-reduce"
    collective = streams = True

    stack: Literal["torch", "mpi4py", "mpi"]
    rank_variable: str
    local_variables: tuple[str, ...]
    size: int
    backend: str = ""
    store: tuple[int, str, int] | None = None
    """For torch: the rank that serves its store, and the address and fresh port."""
    settings: tuple[tuple[str, str], ...] = ()
    """The variables that the job's own code would have set by then."""
    wait: float | None = None
    """How long a rank waits once it has arrived, besides three times what that took. None: as long as allowed."""
