"""A sample of a running job: what its processes did, and waited for, over a few seconds.

Whatever is large and mostly equal between ranks (stacks, environments, lists of libraries) is stored once in the
`JobSample`, and a process holds its index. Equal stacks have equal indexes, so ranks are grouped by comparing integers.
Times are seconds since the epoch on the clock of the process's own host, unless their name says otherwise.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from rankdoctor.model.questions import MpiLibrary

Source = Literal["proc", "environment", "system-call", "python", "native", "recorder", "ras"]
Role = Literal["rank", "child", "launcher", "other"]
"""A child descends from a rank. A launcher starts ranks, or is about to. Wrapper scripts and the rest are `other`."""
WaitKind = Literal["sleep", "futex", "poll", "child", "lock", "fifo", "pipe", "socket", "terminal", "file"]


class Frame(Struct, frozen=True, gc=False):
    function: str
    """Native code that has no symbol is named by its file and the offset of its start, such as `app+0x1a40`."""
    path: str | None = None
    line: int | None = None
    library: str | None = None


Stack = tuple[Frame, ...]
"""The innermost frame comes first."""


class StackCount(Struct, frozen=True, gc=False):
    stack: int
    """An index into `JobSample.stacks`."""
    count: int
    """How many samples showed it."""


class Activity(Struct, frozen=True, gc=False):
    """How many samples showed a thread in one state."""

    state: str
    """As in `ps`: R runs, S sleeps, D sleeps uninterruptibly, T is stopped, t is held by a debugger, Z has exited."""
    channel: str
    """The kernel function that it sleeps in. Empty if it runs, or if the kernel does not say."""
    count: int


class Connection(Struct, frozen=True, gc=False):
    """A TCP socket."""

    local: str
    peer: str
    """`address:port`, with an IPv6 address in brackets. Empty for a socket that listens."""
    state: str
    """`established`, `connecting`, `listening` or `closing`."""
    unsent: int = 0
    unread: int = 0


class Wait(Struct, frozen=True, gc=False):
    """What a sleeping thread waited for when it was last looked at. Without ptrace, often only the kind is known."""

    kind: WaitKind
    """`fifo` is the opening of a named pipe whose other end nobody has opened."""
    path: str | None = None
    pids: tuple[int, ...] = ()
    """On the same host: the lock's holders, the awaited children, or the job's processes at the pipe's other end."""
    connection: Connection | None = None
    seconds_left: float | None = None
    """Of a sleep. Where the program gave a length and not an end, this is the whole length."""


class Thread(Struct, frozen=True, gc=False):
    tid: int | None
    """None for a Python thread that could not be matched with one of the kernel's, as before Python 3.11."""
    name: str
    activity: tuple[Activity, ...] = ()
    """The commonest comes first, here and in the stacks. A rank's main thread is sampled 50 times, others once."""
    cpu_seconds: float = 0
    """Used during the window."""
    wakeups: int | None = None
    """How often it went back to sleep during the window. A sleeping thread with 0 has not moved at all."""
    wait: Wait | None = None
    python: tuple[StackCount, ...] = ()
    native: tuple[StackCount, ...] = ()
    system_seconds: float | None = None
    """The part of `cpu_seconds` that it spent in the kernel."""
    page_faults: int = 0
    """During the window."""


class Progress(Struct, frozen=True, gc=False):
    """A process's counters since it started, over all its threads."""

    time: float
    cpu_seconds: float
    read_bytes: int | None = None
    """Through `read` and its like, from any kind of file. `recv`, `send` and mapped files do not count."""
    written_bytes: int | None = None
    major_faults: int = 0


class OpenFile(Struct, frozen=True, gc=False):
    path: str
    writable: bool
    advanced_bytes: int = 0
    """How far its position moved during the window."""


class Output(Struct, frozen=True, gc=False):
    """Where standard output or standard error goes."""

    target: str
    """A path, or the kernel's name for what has none, such as `pipe:[4711]`."""
    modified: float | None = None
    """Known for a regular file. Under most launchers a rank writes to a pipe, and only the launcher to the file."""


class ProcessGroup(Struct, frozen=True, gc=False):
    name: str
    description: str = ""
    members: tuple[int, ...] | None = None
    """Global ranks, if the recorder knows them."""


class Collective(Struct, frozen=True, gc=False):
    """One entry of torch's flight recorder."""

    record_id: int
    group: str
    collective_seq_id: int
    operation: str
    """As torch names it: `gloo:all_reduce`."""
    retired: bool
    """Whether it has finished."""
    p2p_seq_id: int = 0
    is_p2p: bool = False
    input_sizes: tuple[tuple[int, ...], ...] = ()
    input_dtypes: tuple[str, ...] = ()
    time_created_ns: int | None = None
    time_started_ns: int | None = None
    time_completed_ns: int | None = None
    stack: int | None = None
    """Where it was called, as an index into `JobSample.stacks`. Only dump files have it."""


class CollectiveLog(Struct, frozen=True, gc=False):
    """One rank's flight recorder for one backend, from its memory or from a dump file."""

    backend: str
    recorded: int
    """How many entries it has ever recorded."""
    groups: tuple[ProcessGroup, ...] = ()
    entries: tuple[Collective, ...] = ()
    """Oldest first: the latest few, and each group's newest entry and oldest unfinished one."""
    recorded_before: int | None = None
    """The value of `recorded` when the window began. None for a dump file."""


class RasRank(Struct, frozen=True):
    rank: int
    """Within its communicator. Find the job's rank by `host`, which is one of `HostSample.addresses`, and `pid`."""
    host: str
    pid: int
    counts: dict[str, int] = {}
    unresponsive: bool = False
    dead: bool = False


class RasCommunicator(Struct, frozen=True):
    hash: str
    size: int
    ranks: tuple[RasRank, ...] = ()
    missing: tuple[RasRank, ...] = ()


class RasStatus(Struct, frozen=True):
    """One answer of NCCL's RAS service, which covers the whole job."""

    version: str
    communicators: tuple[RasCommunicator, ...] = ()


class Refusal(Struct, frozen=True, gc=False):
    """A source that could not be read."""

    source: Source
    reason: str
    denied: bool = False
    """Whether permission was lacking. `HostSample.ptrace_scope` may then say why."""


class Rank(Struct, frozen=True, gc=False):
    """A process's place in its job."""

    number: int | None
    """None for a program that no launcher has numbered."""
    size: int | None = None
    world: str = ""
    """Equal for ranks that were launched together. A Slurm job with several steps has several worlds."""
    launcher: str = ""
    """A name from conventions.toml, `spawn` for ranks that the program itself started, or empty."""
    inferred: bool = False
    """The number is not from the environment: it assumes that each host started as many ranks, in their order."""


class Builds(Struct, frozen=True):
    """What a rank has loaded, as the files themselves tell."""

    mpis: tuple[MpiLibrary, ...] = ()
    starts_mpi: bool = False
    """The program calls MPI_Init, or has imported mpi4py's MPI."""
    packages: dict[str, str] = {}
    """The versions of the Python packages whose compiled code is mapped."""


class Process(Struct, frozen=True, gc=False):
    pid: int
    parent: int
    role: Role
    name: str
    """As in `ps`: torch calls its DataLoader workers `pt_data_worker`."""
    command: tuple[str, ...] = ()
    """With secrets masked, as in the environment."""
    started: float | None = None
    rank: Rank | None = None
    owner: int | None = None
    """For a child, the pid of its rank."""
    ended: bool = False
    """It had exited by the end of the window."""
    threads: tuple[Thread, ...] = ()
    """The main thread first, and then those that run Python, used CPU time or are stuck in the kernel."""
    thread_count: int = 0
    progress: tuple[Progress, ...] = ()
    """Oldest first, from the start of the window to its end."""
    files: tuple[OpenFile, ...] = ()
    """A few of its open files, those that advanced first."""
    connections: tuple[Connection, ...] = ()
    """A few of its TCP sockets, those that are connecting or hold data first."""
    stdout: Output | None = None
    stderr: Output | None = None
    collectives: tuple[CollectiveLog, ...] = ()
    cwd: str | None = None
    cpus: str | None = None
    """The main thread's CPU mask, such as `0-3,8`."""
    environment: int | None = None
    """Read it with `JobSample.environment_of`. It is the one at `exec`. A child's is not kept."""
    own_environment: dict[str, str] = {}
    libraries: int | None = None
    """For a rank, an index into `JobSample.libraries`."""
    builds: Builds | None = None
    refusals: tuple[Refusal, ...] = ()


class HostSample(Struct, frozen=True):
    name: str
    """As Slurm or the launcher calls it."""
    processes: tuple[Process, ...] = ()
    """Those that belonged to the job when the window began. A rank that had exited before is simply absent."""
    hostname: str = ""
    addresses: tuple[str, ...] = ()
    """The local addresses of the job's TCP connections."""
    started: float = 0
    seconds: float = 0
    """The length of the window."""
    cpus: str | None = None
    """The CPUs that an unbound process gets. In a Slurm job, those are the job's."""
    ptrace_scope: int | None = None
    """Yama's setting, or None where the kernel has no Yama."""
    refusals: tuple[Refusal, ...] = ()
    probe_cpu_seconds: float = 0
    pauses: tuple[float, ...] = ()
    """The median and the longest time, in seconds, for which a thread was paused. Empty if none was."""


class SilentHost(Struct, frozen=True):
    """A host of the job that gave no sample."""

    name: str
    reason: str


class JobSample(Struct, frozen=True):
    hosts: tuple[HostSample, ...] = ()
    silent: tuple[SilentHost, ...] = ()
    stacks: tuple[Stack, ...] = ()
    environments: tuple[dict[str, str], ...] = ()
    libraries: tuple[tuple[str, ...], ...] = ()
    """Paths as the process sees them, with the kernel's ` (deleted)` after one that was replaced or removed."""
    ras: tuple[RasStatus, ...] = ()
    """The answers at the start and at the end of the window, if the job runs NCCL's RAS service."""

    def ranks(self) -> Iterator[tuple[HostSample, Process, Rank]]:
        """Yield each rank with its host and its process."""
        for host in self.hosts:
            for process in host.processes:
                if process.rank is not None:
                    yield host, process, process.rank

    def environment_of(self, process: Process) -> dict[str, str] | None:
        """Return the process's environment, or None if it could not be read."""
        if process.environment is None:
            return None
        return self.environments[process.environment] | process.own_environment
