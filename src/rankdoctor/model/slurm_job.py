"""What Slurm knows about a job, and about the nodes, partitions and limits that decide whether it starts.

Times are seconds since the epoch, durations are seconds, and memory is bytes. A list of nodes is kept folded, as
Slurm writes it (`gpu[01-04]`). `None` means that Slurm did not say, or, for a limit, that there is none.
"""

from typing import Literal

from msgspec import Struct

Phase = Literal["pending", "running", "completing", "ended"]
Outcome = Literal["pending", "running", "succeeded", "failed", "cancelled", "unknown"]
Cause = Literal["not-installed", "disabled", "unreachable", "timed-out", "refused", "not-recorded", "failed"]
Resources = dict[str, int]
"""Amounts by Slurm's names for trackable resources: `cpu`, `mem`, `node`, `gres/gpu`, `gres/gpu:a100`."""


class Gap(Struct, frozen=True):
    """Something that could not be learnt, and why."""

    subject: str
    """A noun phrase, such as "the batch script"."""
    command: str
    cause: Cause
    detail: str


class ExitStatus(Struct, frozen=True):
    code: int
    signal: int | None = None
    """Slurm also puts its own error numbers here: 53 usually means that it could not open the output file."""


class Step(Struct, frozen=True, kw_only=True):
    id: str
    """`0`, `1`, `batch`, `extern` or `interactive`; `0+1` for a component of a heterogeneous step."""
    name: str
    state: str
    nodes: str
    tasks: int | None = None
    start: int | None = None
    end: int | None = None
    exit: ExitStatus | None = None
    cancelled_by: str | None = None
    peak_memory: int | None = None
    """The largest resident size of any one task. It is sampled, so a short spike can be missing."""
    peak_memory_node: str | None = None
    peak_memory_task: int | None = None
    submit_line: str | None = None
    stdout: str | None = None
    """The filename pattern, which only recent releases record for a step."""
    stderr: str | None = None


class Attempt(Struct, frozen=True, kw_only=True):
    """One stay in the queue, and the run that followed it. A job gets a new one each time that it is requeued."""

    number: int = 0
    """How many times the job had been requeued before it."""
    state: str
    """Slurm's word, such as `RUNNING`, `TIMEOUT` or `OUT_OF_MEMORY`."""
    submitted: int | None = None
    start: int | None = None
    end: int | None = None
    elapsed: int = 0
    nodes: str = ""
    batch_host: str | None = None
    exit: ExitStatus | None = None
    """That of the batch script, once it has ended. Slurm gives 0 to many jobs that it ended itself: read `state`."""
    worst_step_exit: ExitStatus | None = None
    cancelled_by: str | None = None
    """A user's name, or the number of a user that this host does not know."""
    failed_node: str | None = None
    sluid: str | None = None
    steps: tuple[Step, ...] = ()
    """Without accounting, only those that are still running."""

    @property
    def peak_memory(self) -> int | None:
        """Return the largest resident size that any one task of any step was seen to reach."""
        return max((step.peak_memory for step in self.steps if step.peak_memory is not None), default=None)


class Request(Struct, frozen=True, kw_only=True):
    """What a job asks for. Accounting keeps only `total`, `time_limit` and `features`."""

    total: Resources = {}
    """Over all nodes. With no request for memory, Slurm fills in the default, which may be a whole node's."""
    time_limit: int | None = None
    is_time_given: bool = False
    """The time limit is known to be the user's own, and not a default."""
    minimum_time: int | None = None
    cpus_per_node: int = 0
    least_memory: int = 0
    """The value of `--mem` or of `--mem-per-cpu`, so each node needs at least this much."""
    gres_per_node: Resources = {}
    features: str = ""
    required_nodes: str = ""
    excluded_nodes: str = ""
    dependency: str = ""
    reservation: str = ""


class SlurmJob(Struct, frozen=True, kw_only=True):
    """A plain job, a component of a heterogeneous job, an array task, or an array's tasks that have not started."""

    id: str
    """As Slurm shows it: `4711`, `4711+0`, `4711_3` or `4711_[4-9]`."""
    raw_id: int
    """The number that `srun --jobid` takes. Array tasks share the array's number until they start."""
    name: str
    user: str
    uid: int
    account: str = ""
    qos: str = ""
    partitions: tuple[str, ...] = ()
    phase: Phase
    reason: str = ""
    """The controller's code or sentence for why the job waits or ended. Empty once it has forgotten the job."""
    is_held: bool = False
    expected_start: int | None = None
    request: Request = Request()
    attempts: tuple[Attempt, ...]
    """Oldest first, and never empty. Without accounting there is only the present one."""
    is_batch: bool = True
    is_in_queue: bool = True
    """Whether the controller reported it. It forgets a job `MinJobAge` seconds (300 by default) after its end."""
    directory: str = ""
    command: str | None = None
    submit_line: str | None = None
    """Slurm joins the arguments with spaces and no quotes."""
    stdout: str | None = None
    """The filename pattern, where Slurm recorded it."""
    stderr: str | None = None

    @property
    def last(self) -> Attempt:
        """Return the present attempt."""
        return self.attempts[-1]

    @property
    def base_id(self) -> int:
        """Return the number that all tasks of an array, or all components of a heterogeneous job, share."""
        return int(self.id.partition("_")[0].partition("+")[0])

    @property
    def array_task(self) -> int | None:
        """Return the index of a single array task."""
        index = self.id.partition("_")[2]
        return int(index) if index.isdecimal() else None

    @property
    def component(self) -> int | None:
        """Return the offset of a component of a heterogeneous job."""
        offset = self.id.partition("+")[2]
        return int(offset) if offset.isdecimal() else None

    @property
    def outcome(self) -> Outcome:
        """Return Slurm's verdict on the present attempt. A script can succeed although one of its steps failed."""
        if self.phase in ("pending", "running"):
            return self.phase
        return _OUTCOMES.get(self.last.state, "unknown")


_OUTCOMES: dict[str, Outcome] = {
    "COMPLETED": "succeeded",
    "CANCELLED": "cancelled",
    "PREEMPTED": "cancelled",
    "FAILED": "failed",
    "TIMEOUT": "failed",
    "OUT_OF_MEMORY": "failed",
    "NODE_FAIL": "failed",
    "BOOT_FAIL": "failed",
    "DEADLINE": "failed",
    "LAUNCH_FAILED": "failed",
}


class Node(Struct, frozen=True, kw_only=True):
    name: str
    address: str = ""
    state: str = "idle"
    """As `sinfo` writes it, with its mark: `mixed`, `drained`, `down*`, `idle~`."""
    reason: str = ""
    """What an administrator or Slurm gave as the reason for taking it out of service."""
    cpus: int = 0
    threads_per_core: int = 1
    sockets: int = 1
    memory: int = 0
    features: frozenset[str] = frozenset()
    gres: Resources = {}

    @property
    def is_responding(self) -> bool:
        """Tell whether the controller hears from the node."""
        return "*" not in self.state

    @property
    def is_out_of_service(self) -> bool:
        """Tell whether it takes no new job until it is repaired or resumed. One that saves power is in service."""
        return self.state.startswith(("down", "drain", "fail", "inval")) and not self.state.endswith(("@", "^"))


class Partition(Struct, frozen=True, kw_only=True):
    name: str
    state: str = "UP"
    is_default: bool = False
    is_exclusive: bool = False
    """It gives each job whole nodes."""
    nodes: str = ""
    max_time: int | None = None
    min_nodes: int = 0
    max_nodes: int | None = None
    max_cpus_per_node: int | None = None
    qos: str = ""
    allowed_accounts: tuple[str, ...] | None = None
    denied_accounts: tuple[str, ...] = ()
    allowed_qos: tuple[str, ...] | None = None
    denied_qos: tuple[str, ...] = ()

    def admits(self, account: str, qos: str) -> bool:
        """Tell whether its access lists are certain to let a job in."""
        lists = ((account, self.allowed_accounts, self.denied_accounts), (qos, self.allowed_qos, self.denied_qos))
        return all((allowed is None or name in allowed) and name not in denied for name, allowed, denied in lists)


class Limits(Struct, frozen=True, kw_only=True):
    """The limits of one QOS or association."""

    name: str
    """The QOS, or the association's account."""
    user: str = ""
    partition: str = ""
    parent: str = ""
    is_default: bool = False
    """The association is with the user's default account."""
    default_qos: str = ""
    allowed_qos: tuple[str, ...] = ()
    flags: frozenset[str] = frozenset()
    amounts: dict[str, Resources] = {}
    """By the name of the limit in `sacctmgr`. `MaxWall` is of `time`, and the limits on jobs are of `jobs`."""
    minutes_used: Resources = {}
    """What has been charged against `GrpTRESMins`."""


class Capacity(Struct, frozen=True, kw_only=True):
    """What a pending job is measured against. `None` stands for what could not be read."""

    partitions: dict[str, Partition] | None
    nodes: dict[str, Node] | None
    qos: dict[str, Limits] | None
    """Where the site enforces no limits, these and `associations` have no amounts."""
    associations: tuple[Limits, ...] | None
    is_budget_reserved: bool = False
    """A job starts only if its whole time fits in what is left of a budget (`AccountingStorageEnforce=safe`)."""
    queue: tuple[SlurmJob, ...] = ()
    """The owner's other jobs, if this one has a dependency."""


Topic = Literal["dependency", "hold", "nodes", "partition", "qos", "association", "other"]


class Obstacle(Struct, frozen=True, kw_only=True):
    """A fact that keeps a job from starting, however long it waits."""

    topic: Topic
    effect: Literal["never", "blocked", "unsure"]
    """As for `Prospect.verdict`."""
    title: str
    evidence: tuple[str, ...] = ()
    change: str
    """What to change, or whom to ask."""
    nodes: tuple[str, ...] = ()
    excess: tuple[str, int, int] | None = None
    """The resource of which the job asks for too much, the amount that it asks for, and the most that it can have."""


class Prospect(Struct, frozen=True, kw_only=True):
    """Whether a pending job can start."""

    verdict: Literal["waiting", "blocked", "never", "unsure"]
    """
    `waiting`: nothing was found against it, and Slurm's reason is one that passes by itself.
    `blocked`: it can start as it is, but only after somebody releases it or returns nodes or a partition to service.
    `never`: it cannot start unless its request, or the site's configuration, is changed.
    `unsure`: the facts do not settle it.
    """
    meaning: str
    """Slurm's reason, in plain words."""
    advice: str = ""
    """What generally helps with that reason. An obstacle's `change` is more exact."""
    obstacles: tuple[Obstacle, ...] = ()


class BatchScript(Struct, frozen=True):
    text: str
    source: Literal["controller", "accounting", "file"]
    """A `file` is the script as it is on disk now, where Slurm has kept no copy."""
    path: str | None = None
    may_have_changed: bool = False


class LogFile(Struct, frozen=True, kw_only=True):
    path: str
    """Absolute. If no file exists, a replacement symbol whose value is unknown, such as `%t`, is left in it."""
    exists: bool
    """On this host. A log on a compute node's own disk does not."""
    streams: tuple[Literal["stdout", "stderr"], ...]
    source: Literal["slurm", "submit-line", "script", "default"]
    """Any but `slurm` is an inference: `SBATCH_OUTPUT`, or a `cd` before `srun`, leaves no trace."""
    attempts: tuple[int, ...]
    """Those that wrote to it. Unless the job appends (`--open-mode`), it holds only the last of them.

    With none, the job never started, so a file at this path is another job's.
    """
    step: str | None = "batch"
    """None for the file of an `srun` that is known only from the script."""
    task: int | None = None
    node: str | None = None


class JobFacts(Struct, frozen=True, kw_only=True):
    """The job that an id names."""

    id: str
    jobs: tuple[SlurmJob, ...]
    """One job, or every task of a whole array, or every component of a whole heterogeneous job."""
    leader: SlurmJob | None = None
    """Of a heterogeneous job: component 0, which runs the batch script."""
    is_own: bool
    script: BatchScript | None = None
    nodes: dict[str, Node] = {}
    """The present state of the nodes on which the job runs, or on which an attempt met a node failure."""
    prospects: dict[str, Prospect] = {}
    """By the id of each pending job that the controller reported."""
    gaps: tuple[Gap, ...] = ()


class Choice(Struct, frozen=True):
    """No id was given, and the user has several jobs in the queue, or none."""

    jobs: tuple[SlurmJob, ...]


class NoJob(Struct, frozen=True):
    """No job was found."""

    cause: Literal["malformed", "unknown", "unanswered"]
    """With `unanswered` the job may well exist, since a daemon that could know it gave no answer."""
    message: str
    gaps: tuple[Gap, ...] = ()
