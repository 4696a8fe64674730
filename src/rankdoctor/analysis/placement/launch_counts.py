"""How many processes a job file's launch line starts on how many nodes, and what its torchrun agents are told."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rankdoctor.analysis.job_files.text import model_of, readings, request_of, seen
from rankdoctor.engine.context import JobContext
from rankdoctor.jobfiles.launchers import Pod
from rankdoctor.jobfiles.workload import Manifest, Role
from rankdoctor.launch.grammar import Options
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.elastic_config import ElasticConfig
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.request import count_gpus
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Evidence
from rankdoctor.shell.interpret.results import Reading
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import Traced, extent, is_known, standing_for

_RESHAPES = ("--ntasks-per-gpu", "--ntasks-per-socket", "--ntasks-per-core", "--multi-prog", "--het-group", "--jobid")
_PICKS = ("--nodelist", "--nodefile", "--exclude", "--relative")


class Spread(NamedTuple):
    """How often a place in a launch is reached. A count is None where the files do not settle it."""

    launcher: Launcher | None = None
    """What multiplies it."""
    copies: int | None = None
    nodes: int | None = None
    each: int | None = None
    """How many copies the fullest node has, at the least."""
    origin: str | None = None
    """The written value that says so."""
    gpus: str | None = None
    """The number on each node, traced to where it is written."""
    picked: bool = False
    """The line chooses its own nodes, as one of several that make up a launch may."""

    @property
    def several(self) -> bool:
        """Whether it is on more than one node."""
        return (self.nodes or 0) > 1

    @property
    def is_partial(self) -> bool:
        """Whether these are pods of which just one runs this line, as the first of a launch may."""
        return (
            isinstance(self.launcher, Pod)
            and (self.launcher.role.replicas or 0) < 2
            and self.launcher.role.convention is None
        )

    def evidence(self) -> list[Evidence]:
        label = self.launcher.label if self.launcher else "the script"
        if self.copies is None:
            return seen(self.origin, f"has {label} start {self.each} on each node") if self.each else []
        nodes = f" on {self.nodes} node{'s' * (self.nodes != 1)}" if self.nodes else ""
        return seen(
            self.origin, f"{'has' if extent(self.origin or '') else 'the file has'} {label} start {self.copies}{nodes}"
        )


def spread(context: JobContext, group: Group, end: int) -> Spread:
    """That of what the first `end` launchers of the group start."""
    model, request = model_of(context), request_of(context, group)
    fanning = [at for at, launcher in enumerate(group.launchers[:end]) if _fans(launcher)]
    pod = next((launcher for launcher, _ in group.each(Pod)), None)
    if not fanning and pod:
        return _of_pods(context, pod)
    if not fanning:
        return Spread(None, 1, 1, 1, None, request.granted_gpus) if request else Spread()
    launcher, env = group.launchers[fanning[0]], model.modelled_env(group.path[: fanning[0]]).env.values
    if len(fanning) > 1 or len(launcher.inner) > 1:
        return Spread(launcher)
    if isinstance(launcher, Srun):
        return _of_srun(launcher, request, dict(env))
    if isinstance(launcher, MpiLauncher):
        workers = model.workload.workers if isinstance(model.workload, Manifest) else None
        listed = launcher.options.has("--host", "--hostfile", "-hosts", "-hostfile")
        nodes = workers.replicas if workers else request.nodes if request and not listed else None
        asked, each = launcher.options.value("--np", "-np"), per_node(launcher)
        copies = parse_count(asked) if asked else (parse_count(each) or 0) * (nodes or 0) or None
        if copies and nodes and parse_count(each):
            nodes = min(nodes, -(-copies // int(each or 1)))
        fullest = min(parse_count(each) or 0, copies or 1 << 30) or (-(-copies // nodes) if copies and nodes else None)
        # Ranks fill one node's slots before the next, so only a count for each node shows how many are used.
        gpus = request.granted_gpus if request and not listed else None
        return Spread(launcher, copies, nodes if parse_count(each) else None, fullest, each or asked, gpus)
    return Spread(launcher)


def per_node(launcher: MpiLauncher) -> str | None:
    mapping = Traced(launcher.options.value("--map-by", "-map-by") or "")
    found = re.match(r"ppr:(\d+):node", mapping)
    return mapping.cut(*found.span(1)) if found else launcher.options.value("--npernode", "-ppn")


def may_oversubscribe(launcher: MpiLauncher) -> bool:
    """By its command line or its environment."""
    settings = [f"{name}={value}" for name, value in launcher.launcher_env.env.items() if "_MCA_" in name]
    words = [*(word for given in launcher.options.given for word in given.words), *settings]
    return bool(re.search(r"(?i)(?<!no)(?<!no_)oversubscribe", " ".join(words)))


def _fans(launcher: Launcher) -> bool:
    return not isinstance(launcher, Pod) and bool(
        launcher.convention or isinstance(launcher, MpiLauncher) or launcher.words[0].endswith("ssh")
    )


def _of_pods(context: JobContext, pod: Pod) -> Spread:
    """An operator that numbers its pods makes one launch of all their roles."""
    workload, role = model_of(context).workload, pod.role
    assert isinstance(workload, Manifest)
    peers = [each for each in workload.roles if each.convention or "PET_NNODES" in each.injected]
    if all(_is_indexed_node(each, workload) for each in workload.roles):
        peers = workload.roles
    whole_job = role in peers
    counts = [each.replicas for each in (peers if whole_job else [role])]
    total = None if None in counts else sum(filter(None, counts))
    gpus = standing_for(str(role.gpus), role.span) if role.gpus else None
    return Spread(pod, total, total, 1, standing_for("", role.span), gpus, picked=not whole_job)


def _is_indexed_node(role: Role, workload: Manifest) -> bool:
    """Pods with an index may be a sweep, or a part of a launch whose first node is another Job."""
    words = " ".join([*(role.command or ()), *(role.args or ())])
    indexed = role.injected.keys() & {"JOB_COMPLETION_INDEX", "LWS_WORKER_INDEX"}
    is_part = workload.kind == "Job" and (role.replicas == 1 or re.search(r"INDEX\W*\+|\+\W*JOB_COMPLETION", words))
    return bool(indexed and not is_part and re.search(r"--node.rank|--rdzv.endpoint[= ]\S*-0\.", words))


def _of_srun(launcher: Srun, request: JobRequest | None, env: dict[str, str]) -> Spread:
    options = launcher.options
    reshaped = options.has(*_RESHAPES) or (request and request.options.keys() & set(_RESHAPES))
    if reshaped or (request and request.is_heterogeneous):
        return Spread(launcher)
    picked = options.has(*_PICKS)
    own_nodes, own_tasks, own_each = map(options.value, ("--nodes", "--ntasks", "--ntasks-per-node"))
    nodes_text = own_nodes or env.get("SLURM_JOB_NUM_NODES")
    tasks_text = own_tasks or env.get("SLURM_NTASKS")
    each_text = own_each or env.get("SLURM_NTASKS_PER_NODE")
    nodes, tasks, each = parse_count(nodes_text), parse_count(tasks_text), parse_count(each_text)
    if not own_tasks and tasks_text and (own_nodes or own_each) and (nodes or 0) * (each or 0) != tasks:
        # Releases differ in whether the job's task count or the step's own options win.
        same_nodes = not own_each and own_nodes == env.get("SLURM_JOB_NUM_NODES") and (nodes or not tasks)
        if not same_nodes:
            return Spread(launcher, None, nodes, picked=picked)
    if tasks_text is None and (request or own_nodes):
        gpus_decide = options.has("--gpus-per-task") or "SLURM_GPUS_PER_TASK" in env
        each = each if each_text else None if gpus_decide or not request else 1
        tasks = nodes * each if nodes and each else None
    if tasks and (nodes or tasks == 1):
        nodes = min(nodes or 1, tasks)
        each = -(-tasks // nodes)
    elif own_tasks:
        each = None
    origin = (
        own_tasks or own_each or (each_text if each == parse_count(each_text) else None) or tasks_text
    ) or nodes_text
    return Spread(launcher, tasks, nodes, each, origin, _step_gpus(request, options), picked)


def _step_gpus(request: JobRequest | None, options: Options) -> str | None:
    for name in ("--gpus-per-node", "--gres"):
        if (value := options.value(name)) is not None:
            return standing_for(str(count), value) if (count := count_gpus(name, value)) else None
    if options.has("--gpus", "--gpus-per-task") or not request:
        return None
    total = request.origin("gpus") if not request.is_exclusive and not options.has("--nodes") else None
    # Slurm may share them out unevenly, and then some node has fewer still.
    share = (request.gpus or 0) // request.nodes if total and request.nodes else None
    return request.granted_gpus or (standing_for(str(share), total) if share and total else None)


class Agent(NamedTuple):
    """A `torchrun` or an `accelerate launch`, one of which is to run on each node."""

    group: Group
    launcher: Torchrun | Accelerate
    spread: Spread

    @property
    def config(self) -> ElasticConfig:
        return self.launcher.elastic_config()

    @property
    def is_whole(self) -> bool:
        """Whether an option that is not seen is not given."""
        return (
            isinstance(self.launcher, Torchrun)
            and not self.launcher.unknown
            and is_known(self.launcher.options.rest[0][:22])
        )

    @property
    def is_static(self) -> bool:
        """Whether the agents go by the numbers that they are given."""
        backend = self.config.value("rdzv_backend")
        has_file = isinstance(self.launcher, Accelerate) and self.launcher.options.has("--config_file")
        return not self.config.is_standalone and (
            backend == "static" or (backend is None and not has_file and not self.launcher.unknown)
        )

    @property
    def joins(self) -> bool:
        """Whether it is started on several nodes, and means to meet the others."""
        if self.config.is_standalone or self.config.value("nnodes") is None or self.spread.launcher is None:
            return False
        return (
            self.config.node_range[1] > 1 and self.spread.several
            if self.config.node_range
            else self.spread.several or self.counts_nodes
        )

    @property
    def counts_nodes(self) -> bool:
        """Whether it is told of as many agents as Slurm has nodes, and `srun` uses them all."""
        span = extent(self.config.value("nnodes") or "")
        named = span and re.fullmatch(r"\$\{?SLURM_(NNODES|JOB_NUM_NODES)\}?", span.text)
        return (
            bool(named) and isinstance(self.spread.launcher, Srun) and self.spread.nodes != 1 and not self.spread.picked
        )


def agents(context: JobContext) -> list[Agent]:
    return context.cached(_agents)


def _agents(context: JobContext) -> list[Agent]:
    found = {
        launcher: Agent(group, launcher, spread(context, group, at))
        for group in context.job.groups
        for at, launcher in enumerate(group.launchers)
        if isinstance(launcher, Torchrun | Accelerate)
    }
    return list(found.values())


def texts(context: JobContext, group: Group) -> Iterator[tuple[Reading, Spread]]:
    """The shell texts on the way to a group's program, each with how often it is run."""
    for at, launcher in enumerate(group.launchers):
        if isinstance(launcher, ShellTextLauncher):
            reading = next(each for each in readings(context) if each.lines is launcher.lines)
            yield reading, spread(context, group, at)


def runs_python(group: Group) -> bool:
    return group.program.runner is not None or any(
        word.endswith(".py") or word == "-m" for word in group.program.words[:4]
    )
