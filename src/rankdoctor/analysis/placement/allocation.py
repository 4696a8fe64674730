"""The job around a launch: what it holds, and what else its script does with that. It serves `check` and `lint`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from rankdoctor.analysis.job_files.text import attach_to_line, evidence_at, request_of
from rankdoctor.engine.context import JobContext
from rankdoctor.launch.job import Group
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.base import SlurmAllocator
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.admission import Admission
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence, Finding, Location
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import extent

_COMMENT = re.compile(r"(?m)(^|[ \t])#.*")
_SET_UP = re.compile(
    r"(?m)^[ \t]*(module|ml|echo|printf|cd|mkdir|source|\.|conda|spack|which|ldd)\s[^;&|>\n]*$"
    r"|^[ \t]*(srun|mpirun)\b.*\s(hostname|nvidia-smi)( -\w+)?[ \t]*$"
)
_LAUNCHERS = re.compile(r"(?<![\w-])(srun|jsrun|mpirun|mpiexec|orterun|prterun)\b")
_REACHES_NODES = re.compile(
    r"(?i)\b(ib|ap|js|l|p|charm|horovod|ccc_mp|-mpi)run\b|show hostname|ssh|pdsh|clush"
    r"|\b(ray|flux|parallel|deepspeed)\s|dask|spark"
    r"|host_?(s|file|list|names)\b|node_?(list|file)|machine_?file|\.sh\b|\$\{?\w*(run|exec|launch|mpi)\w*\}?\s+[^\s=]"
)
_SIDE_BY_SIDE = re.compile(r"&(?<![&>|]&)(?![&>])|xargs(?<!\wxargs)\s|parallel(?<!\wparallel)\s")
_DIFFERS_BY_RANK = re.compile(
    rf"PROCID|RANK|LOCALID|NODEID|NODENAME|(?i:hostname)|RANDOM|\$\$|mktemp|unset .*SLURM|{UNKNOWN}"
)
_HYPERTHREADS = re.compile(
    r"(?i)hyper-?thread|\bsmt\b|(?<!no)multithread\b|hwthread|(threads|ntasks)-per-core[= ][2-9]"
)


@dataclass(frozen=True)
class Script:
    """The shell text that leads to a launch."""

    text: str
    commands: str
    """The text without its comments, and without lines that only set up or print."""

    @cached_property
    def launcher_count(self) -> int:
        """Return how often it names `srun` or an MPI launcher."""
        return len(_LAUNCHERS.findall(self.commands))

    @cached_property
    def may_reach_nodes(self) -> bool:
        """Tell whether it may start processes on other nodes in some way besides `srun` and MPI's launchers."""
        return bool(_REACHES_NODES.search(self.commands))

    @cached_property
    def runs_side_by_side(self) -> bool:
        """Tell whether it may run several commands at once, so that no launch has the job to itself."""
        return bool(_SIDE_BY_SIDE.search(self.commands))

    @cached_property
    def counts_on_hyperthreads(self) -> bool:
        lines = self.text.lower().split("\n")
        return any(_HYPERTHREADS.search(line) for line in lines if "thread" in line or "smt" in line or "core" in line)


def script_of(context: JobContext, group: Group) -> Script:
    shells = tuple(launcher for launcher, _ in group.each(ShellTextLauncher))
    known = context.cached(_scripts)
    if shells not in known:
        text = context.model.workload.source.text if context.model else "\n".join(each.text for each in shells)
        known[shells] = Script(text, _SET_UP.sub("", _COMMENT.sub("", text).replace("\\\n", " ")))
    return known[shells]


def tells_ranks_apart(launchers: Iterable[Launcher]) -> bool:
    """Tell whether shell text among these launchers may do something different in each rank."""
    shells = (each for each in launchers if isinstance(each, ShellTextLauncher))
    # In a job file, the text is in the shell's words, with UNKNOWN for what an outer shell has put in.
    return any(_DIFFERS_BY_RANK.search(each.text or " ".join(each.words)) for each in shells)


def _scripts(_: JobContext) -> dict[object, Script]:
    return {}


def admission_of(group: Group) -> Admission:
    """Return what Slurm has said about the job's nodes. It is empty if Slurm was not asked."""
    answers = (each.admission for each in group.launchers if isinstance(each, SlurmAllocator | Srun))
    return next(filter(None, answers), Admission())


def counted_request(context: JobContext, group: Group) -> JobRequest | None:
    """Return the job's request, if every count of nodes, tasks and CPUs in it can be read."""
    request = request_of(context, group)
    if (
        not request
        or request.is_heterogeneous
        or any(len(each.components) > 1 for each, _ in group.each(SlurmAllocator))
    ):
        return None
    counts = ("nodes", "tasks", "tasks_per_node", "cpus_per_task")
    is_read = all(getattr(request, name) for name in counts if name in request.written)
    return request if is_read else None


def request_evidence(origin: str | None, text: str) -> list[Evidence]:
    """Return evidence that points at an option of the request, or else names the request."""
    return evidence_at(origin, text if extent(origin or "") else f"the job's request {text}")


def has_gpus(request: JobRequest) -> bool:
    return bool(request.origin("gpus", "gpus_per_node", "gpus_per_task"))


def requested_cpus(request: JobRequest, admission: Admission) -> int | None:
    """Return the CPUs that the job holds on its busiest node. With no node count, that is all of the job's CPUs."""
    if not request.is_for_slurm:
        return request.granted_cpus  # Without a count of CPUs, the queue decides.
    job = request.with_defaults()
    if request.is_exclusive or admission.is_exclusive:
        is_per_node = request.nodes or (job.tasks or 1) == 1
        return admission.cpus_per_node if is_per_node else None
    if per_gpu := parse_count(request.options.get("--cpus-per-gpu")):
        return per_gpu * job.gpus_per_node if job.gpus_per_node else None
    has_task_count = request.origin("tasks", "tasks_per_node")
    sizes_otherwise = request.options.keys() & {"--ntasks-per-socket", "--ntasks-per-core", "--ntasks-per-gpu"}
    if "--mincpus" in request.options or (not has_task_count and (sizes_otherwise or request.gpus_per_task)):
        return None
    return job.busiest_node_tasks * (job.cpus_per_task or 1)


def is_probed(context: JobContext, group: Group) -> bool:
    """Tell whether the job's own launchers started the group's ranks, so that their hosts and masks are real."""
    probe_result = context.probe_results[group]
    return bool(not context.model and not group.modelled and not probe_result.breakdown and probe_result.views)


def attach_to_group(context: JobContext, group: Group, finding: Finding, host: str = "") -> Finding:
    """Attach a finding to the group's launch line, and to the host on which it was seen, if any."""
    if context.model:
        return attach_to_line(context, group, finding)
    placed = context.place_finding(finding, group, host or context.shell.host, by_model=True)
    lines = [each.launches[at] for each, at in group.each(ShellTextLauncher) if each.path and at < len(each.launches)]
    if lines and lines[-1].path and not placed.location:
        placed = replace(placed, location=Location(lines[-1].path, lines[-1].line, 1))
    return placed if host else replace(placed, hosts=())
