"""The real trials of `--deep`: imports, connections and an all-reduce."""

from typing import Literal

from msgspec import Struct

from rankdoctor.model.loads import Place
from rankdoctor.model.questions import Question
from rankdoctor.model.streams import TrialLog


class Statement(Struct, frozen=True):
    """An import, or a `dlopen`, that the job's own code makes."""

    action: str
    """This describes the statement, as in "import torch"."""
    target: str
    place: Place | None = None
    certain: bool = True
    """This is False if the job may not reach the statement."""


class Imported(Struct, frozen=True):
    """The result of running the statements in the job's order, uncertain ones last, up to the first failure."""

    outcome: Literal["passed", "failed", "unknown"]
    passed: int = 0
    stopped_at: Statement | None = None
    message: str = ""
    prepared: bool = False
    """Before that statement, the job's own code changes a module or a variable, and the trial did not."""
    shadow: tuple[str, str] | None = None
    """This is a standard module that one of the job's files hides, and the name that the statement needs from it."""


class TryImports(Question[Imported], frozen=True):
    by = "trials.imports:every"
    of_program = True
    answer = Imported
    about = "a trial of the job's imports"
    confirms = True


class Endpoint(Struct, frozen=True):
    """The address and port on which a host can listen."""

    port: int
    """The kernel has just picked this port."""
    named: str | None = None
    """The host's own name resolves to this address, if the host can bind it."""
    is_master: bool = False
    """The job's master address belongs to this host."""


class Endpoints(Question[Endpoint], frozen=True):
    by = "trials.connections:endpoint"
    answer = Endpoint
    about = "the addresses for the trials between ranks"

    master: str | None
    """None means the rank's MASTER_ADDR."""


class TryConnections(Question[TrialLog], frozen=True, cache_hash=True):
    by = "trials.connections:attempt"
    answer = TrialLog
    about = "a trial of the connections between hosts"
    collective = streams = True

    rank_variable: str
    ring: tuple[tuple[int, int, tuple[str, ...]], ...]
    """Each host has an entry: the rank that acts for it, a free port, and its addresses."""
    master: tuple[int, str | None, str | None] | None
    """This is the rank that listens on the job's own port, then the address and port.

    None means the rank's variable.
    """


class TryAllReduce(Question[TrialLog], frozen=True, cache_hash=True):
    by = "trials.allreduce:attempt"
    of_program = True
    answer = TrialLog
    about = "a trial all-reduce"
    collective = streams = True

    stack: Literal["torch", "mpi4py", "mpi"]
    rank_variable: str
    local_variables: tuple[str, ...]
    size: int
    backend: str = ""
    store: tuple[int, str, int] | None = None
    """For torch, this is the rank that serves the store, then its address and a free port."""
    settings: tuple[tuple[str, str], ...] = ()
    """The job's own code would have set these variables by then."""
    wait: float | None = None
    """Once a rank is ready, it waits this long plus three times its start-up time. None means as long as allowed."""
