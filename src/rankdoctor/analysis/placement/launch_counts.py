"""How many processes a launch line starts on how many nodes, and how its agents are configured."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rankdoctor.analysis.job_files.text import evidence_at, model_of, readings, request_of
from rankdoctor.engine.context import JobContext
from rankdoctor.jobfiles.launchers import Pod
from rankdoctor.jobfiles.workload import Manifest, Role
from rankdoctor.launch.grammar import Options
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.python.deepspeed import Deepspeed
from rankdoctor.launch.python.elastic_config import ElasticConfig
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.schedulers.steps import StepLauncher
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.request import count_gpus
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.launch.slurm.step_size import size_step
from rankdoctor.model.report import Evidence
from rankdoctor.shell.interpret.results import Reading
from rankdoctor.text.counts import divide_up, parse_count
from rankdoctor.text.traced import Traced, extent, is_known, standing_for
from rankdoctor.text.wording import counted

_UNMODELLED_OPTIONS = {"--ntasks-per-gpu", "--multi-prog", "--het-group"}
_TASK_LIMITS = {"--ntasks-per-socket", "--ntasks-per-core"}
"""These decide the number of tasks only if no option states it."""
HOST_OPTIONS = ("--host", "--hostfile", "-hosts", "-hostfile", "-machinefile")
SPREADING_OPTIONS = (
    *("--map-by", "--npernode", "--pernode", "--npersocket", "--ppr", "--bynode", "--cpus-per-proc", "--rankfile"),
    *("-ppn", "-perhost", "-rr", *HOST_OPTIONS),
)
"""With these, an MPI launcher does not simply fill one node's slots before the next."""
_NODE_SELECTORS = ("--nodelist", "--nodefile", "--exclude", "--relative")


class LaunchCounts(NamedTuple):
    """How many copies of a command a launch starts, and where. A count is None if the files do not settle it."""

    launcher: Launcher | None = None
    """The launcher that starts the copies."""
    copies: int | None = None
    nodes: int | None = None
    per_node: int | None = None
    """The least number of copies that the busiest node has."""
    origin: str | None = None
    """The text in the file that decides the count."""
    gpus: str | None = None
    """The number of GPUs on each node, traced to where it is written."""
    selects_nodes: bool = False
    """Whether the line selects its own nodes, as it may if it is one of several that make up a launch."""

    @property
    def spans_nodes(self) -> bool:
        """Return whether the copies are on more than one node."""
        return (self.nodes or 0) > 1

    @property
    def is_partial(self) -> bool:
        """Return whether only one pod runs this line, as the first pod of a larger launch may."""
        return (
            isinstance(self.launcher, Pod)
            and (self.launcher.role.replicas or 0) < 2
            and self.launcher.role.convention is None
        )

    def evidence(self) -> list[Evidence]:
        label = self.launcher.label if self.launcher else "the script"
        if self.copies is None:
            if not self.per_node:
                return []
            return evidence_at(self.origin, f"makes {label} start {counted(self.per_node, 'task')} on each node")
        nodes = f" on {counted(self.nodes, 'node')}" if self.nodes else ""
        verb = "makes" if extent(self.origin or "") else "the request makes"
        return evidence_at(self.origin, f"{verb} {label} start {counted(self.copies, 'task')}{nodes}")


def count_copies(context: JobContext, group: Group, end: int) -> LaunchCounts:
    """Return the process and node counts produced by the first `end` launchers of the group."""
    model, request = context.model, request_of(context, group)
    multiplying = [at for at, launcher in enumerate(group.launchers[:end]) if _starts_copies(launcher)]
    pod = next((launcher for launcher, _ in group.each(Pod)), None)
    if not multiplying and pod:
        return _count_pods(context, pod)
    if not multiplying:
        return LaunchCounts(None, 1, 1, 1, None, request.granted_gpus) if request else LaunchCounts()
    launcher = group.launchers[multiplying[0]]
    if len(multiplying) > 1 or len(launcher.inner) > 1:
        return LaunchCounts(launcher)
    if isinstance(launcher, Srun):
        return _count_srun_tasks(launcher, request, launcher.launcher_env.env if launcher.launcher_env else {})
    if isinstance(launcher, StepLauncher):
        request = None if launcher.options.has("--hosts", "--hostfile") else request
        return _spread_ranks(launcher, launcher.total, launcher.per_node, request, request.nodes if request else None)
    if isinstance(launcher, MpiLauncher):
        workers = model.workload.workers if model and isinstance(model.workload, Manifest) else None
        return _count_mpi_ranks(launcher, request, workers)
    return LaunchCounts(launcher)


def count_launch(context: JobContext, group: Group) -> tuple[LaunchCounts, int | None]:
    """Return the processes that `srun` or an MPI launcher starts, and the ranks that each of them stands for."""
    launcher = group.numbering
    if isinstance(launcher, PythonLauncher):
        return count_processes(context, group, group.launchers.index(launcher)), parse_count(ranks_per_agent(group))
    return count_processes(context, group, len(group.launchers)), 1


def count_processes(context: JobContext, group: Group, end: int) -> LaunchCounts:
    """Count as `count_copies` does, but let an MPI launcher that is given no count start a rank for each task."""
    counts, request = count_copies(context, group, end), request_of(context, group)
    launcher = counts.launcher
    if not isinstance(launcher, MpiLauncher) or counts.origin or not request or not request.tasks:
        return counts
    if (
        len(launcher.inner) > 1
        or launcher.options.has(*SPREADING_OPTIONS)
        or sum(map(_starts_copies, group.launchers[:end])) > 1
    ):
        return counts
    per_node = request.with_defaults().busiest_node_tasks if request.nodes else None
    return counts._replace(copies=request.tasks, nodes=request.nodes, per_node=per_node)


def _count_mpi_ranks(launcher: MpiLauncher, request: JobRequest | None, workers: Role | None) -> LaunchCounts:
    if launcher.options.has(*HOST_OPTIONS):
        request = None  # The line chooses its own hosts.
    nodes = request.nodes if request else None
    if workers:
        nodes = workers.replicas
    return _spread_ranks(launcher, launcher.options.value("--np", "-np"), ranks_per_node(launcher), request, nodes)


def _spread_ranks(
    launcher: Launcher, total_text: str | None, each_text: str | None, request: JobRequest | None, nodes: int | None
) -> LaunchCounts:
    """Count the ranks of a launcher that is given their number, their number on each node, or both."""
    copies, each = parse_count(total_text), parse_count(each_text)
    if not total_text and each and nodes:
        copies = each * nodes
    if each:
        busiest: int | None = min(each, copies or each)
        if copies and nodes:
            nodes = min(nodes, divide_up(copies, each))
    else:
        # Ranks fill one node's slots before the next, so only a count for each node shows how many nodes are used.
        busiest = divide_up(copies, nodes) if copies and nodes else None
        nodes = None
    return LaunchCounts(
        launcher, copies, nodes, busiest, each_text or total_text, request.granted_gpus if request else None
    )


def ranks_per_node(launcher: MpiLauncher) -> str | None:
    """Return the text of the number of ranks for each node, if the command line gives one."""
    mapping = Traced(launcher.options.value("--map-by", "-map-by") or "")
    found = re.match(r"ppr:(\d+):node", mapping)
    return mapping.cut(*found.span(1)) if found else launcher.options.value("--npernode", "-ppn")


def may_oversubscribe(launcher: MpiLauncher) -> bool:
    """Return whether its command line or its environment allows more ranks than slots."""
    settings = [f"{name}={value}" for name, value in launcher.launcher_env.env.items() if "_MCA_" in name]
    words = [*(word for given in launcher.options.given for word in given.words), *settings]
    return bool(re.search(r"(?i)(?<!no)(?<!no_)oversubscribe", " ".join(words)))


def _starts_copies(launcher: Launcher) -> bool:
    return not isinstance(launcher, Pod) and bool(
        launcher.convention or isinstance(launcher, MpiLauncher) or launcher.words[0].endswith("ssh")
    )


def _count_pods(context: JobContext, pod: Pod) -> LaunchCounts:
    """Count the pods. An operator that numbers its pods makes one launch of all their roles."""
    workload, role = model_of(context).workload, pod.role
    assert isinstance(workload, Manifest)
    peers = [each for each in workload.roles if each.convention or "PET_NNODES" in each.injected]
    if all(_is_indexed_node(each, workload) for each in workload.roles):
        peers = workload.roles
    is_whole_job = role in peers
    counts = [each.replicas for each in (peers if is_whole_job else [role])]
    total = None if None in counts else sum(filter(None, counts))
    gpus = standing_for(str(role.gpus), role.span) if role.gpus else None
    return LaunchCounts(pod, total, total, 1, standing_for("", role.span), gpus, selects_nodes=not is_whole_job)


def _is_indexed_node(role: Role, workload: Manifest) -> bool:
    """Return whether these indexed pods are the nodes of one launch.

    They may instead be a sweep, or part of a launch whose first node is another Job.
    """
    words = " ".join([*(role.command or ()), *(role.args or ())])
    indexed = role.injected.keys() & {"JOB_COMPLETION_INDEX", "LWS_WORKER_INDEX", "SKYPILOT_NODE_RANK"}
    is_part = workload.kind == "Job" and (role.replicas == 1 or re.search(r"INDEX\W*\+|\+\W*JOB_COMPLETION", words))
    return bool(indexed and not is_part and re.search(r"--node.rank|--rdzv.endpoint[= ]\S*-0\.", words))


def joins_other_job(launcher: Srun) -> bool:
    """Return whether `--jobid` may name a job other than the script's own."""
    job = launcher.options.value("--jobid")
    span = extent(job or "")
    return job is not None and not (span and re.fullmatch(r"\$\{?SLURM_JOB_?ID\}?", span.text))


def _count_srun_tasks(launcher: Srun, request: JobRequest | None, env: dict[str, str]) -> LaunchCounts:
    options = launcher.options
    if joins_other_job(launcher) or (request and request.is_heterogeneous):
        return LaunchCounts(launcher)
    named = {*(each.option.name for each in options.given), *(request.options if request else ())}
    if named & _UNMODELLED_OPTIONS or (named & _TASK_LIMITS and not named & {"--ntasks", "--ntasks-per-node"}):
        return LaunchCounts(launcher)
    size, gpus = size_step(options, env, request is not None), _step_gpus(request, options)
    return LaunchCounts(
        launcher, size.tasks, size.nodes, size.per_node, size.origin, gpus, options.has(*_NODE_SELECTORS)
    )


def _step_gpus(request: JobRequest | None, options: Options) -> str | None:
    """Return the GPUs that a step has on each node, traced to the option that requests them."""
    for name in ("--gpus-per-node", "--gres"):
        if (value := options.value(name)) is not None:
            return standing_for(str(count), value) if (count := count_gpus(name, value)) else None
    if options.has("--gpus", "--gpus-per-task") or not request:
        return None
    # An exclusive job holds all of its nodes' GPUs, but `srun` inherits SLURM_GPUS and asks for only that many.
    total = request.origin("gpus") if not options.has("--nodes") else None
    # Slurm may distribute them unevenly, and then some node has even fewer.
    share = (request.gpus or 0) // request.nodes if total and request.nodes else None
    return request.granted_gpus or (standing_for(str(share), total) if share and total else None)


class Agent(NamedTuple):
    """A `torchrun` or an `accelerate launch`, which must run once on each node."""

    group: Group
    launcher: Torchrun | Accelerate
    counts: LaunchCounts

    @property
    def config(self) -> ElasticConfig:
        return self.launcher.elastic_config()

    @property
    def all_options_known(self) -> bool:
        """Return whether all its options were read, so that one that was not seen is really absent."""
        return (
            isinstance(self.launcher, Torchrun)
            and not self.launcher.unknown
            and is_known(self.launcher.options.rest[0][:22])
        )

    @property
    def is_static(self) -> bool:
        """Return whether the rendezvous is static, so that the agents use the node ranks that they are given."""
        backend = self.config.value("rdzv_backend")
        has_file = isinstance(self.launcher, Accelerate) and self.launcher.options.has("--config_file")
        return not self.config.is_standalone and (
            backend == "static" or (backend is None and not has_file and not self.launcher.unknown)
        )

    @property
    def joins_rendezvous(self) -> bool:
        """Return whether it is started on several nodes, and is to join the others in one rendezvous."""
        if self.config.is_standalone or self.config.value("nnodes") is None or self.counts.launcher is None:
            return False
        return (
            self.config.node_range[1] > 1 and self.counts.spans_nodes
            if self.config.node_range
            else self.counts.spans_nodes or self.uses_slurm_node_count
        )

    @property
    def uses_slurm_node_count(self) -> bool:
        """Return whether its node count is Slurm's own variable, and `srun` uses all of those nodes."""
        span = extent(self.config.value("nnodes") or "")
        named = span and re.fullmatch(r"\$\{?SLURM_(NNODES|JOB_NUM_NODES)\}?", span.text)
        return (
            bool(named)
            and isinstance(self.counts.launcher, Srun)
            and self.counts.nodes != 1
            and not self.counts.selects_nodes
        )


def agents(context: JobContext) -> list[Agent]:
    """Return every agent that the job file starts."""
    return context.cached(_agents)


def _agents(context: JobContext) -> list[Agent]:
    found = {
        launcher: Agent(group, launcher, count_copies(context, group, at))
        for group in context.job.groups
        for at, launcher in enumerate(group.launchers)
        if isinstance(launcher, Torchrun | Accelerate)
    }
    return list(found.values())


def ranks_per_agent(group: Group) -> str | None:
    """Return the number of ranks that a Python launcher is told to start on its node."""
    launcher = group.numbering
    if isinstance(launcher, Torchrun):
        return launcher.elastic_config().value("nproc_per_node")
    if isinstance(launcher, Deepspeed):
        return launcher.options.value("--num_gpus")
    if isinstance(launcher, Accelerate) and (total := launcher.options.value("--num_processes")):
        machines = parse_count(
            launcher.options.value("--num_machines") or ("" if launcher.options.has("--config_file") else "1")
        )
        if machines == 1 or not machines or not parse_count(total):
            return total if machines == 1 else None
        return standing_for(str(int(total) // machines), total)
    return None


def shell_texts(context: JobContext, group: Group) -> Iterator[tuple[Reading, LaunchCounts]]:
    """Yield each shell text on the way to a group's program, with how many times it is run."""
    for at, launcher in enumerate(group.launchers):
        if isinstance(launcher, ShellTextLauncher):
            reading = next(each for each in readings(context) if each.lines is launcher.lines)
            yield reading, count_copies(context, group, at)


def runs_python(group: Group) -> bool:
    return group.program.runner is not None or any(
        word.endswith(".py") or word == "-m" for word in group.program.words[:4]
    )
