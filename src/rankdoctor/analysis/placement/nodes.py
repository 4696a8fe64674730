"""Finds the nodes, tasks and GPUs that a job holds and that none of its launches uses."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rankdoctor.analysis.placement.allocation import (
    attach_to_group,
    counted_request,
    has_gpus,
    is_probed,
    request_evidence,
    script_of,
)
from rankdoctor.analysis.placement.launch_counts import SPREADING_OPTIONS, agents, count_launch
from rankdoctor.analysis.placement.programs import RankProgram, program_of
from rankdoctor.engine.context import JobContext, Outcome
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Category, Fix, Severity
from rankdoctor.text.counts import divide_up, parse_count
from rankdoctor.text.traced import is_known
from rankdoctor.text.wording import counted


class BatchJob(NamedTuple):
    """A job whose launches are all known, so that what they leave unused is really idle."""

    request: JobRequest
    groups: list[Group]


def batch_jobs(context: JobContext) -> list[BatchJob]:
    """Return each job that the command or the file asks for, unless its script may start something unseen."""
    return context.cached(_batch_jobs)


def _batch_jobs(context: JobContext) -> list[BatchJob]:
    by_request: dict[JobRequest, list[Group]] = {}
    for group in context.job.groups:
        if (request := counted_request(context, group)) and not program_of(context, group).is_chore:
            by_request.setdefault(request, []).append(group)
    return [BatchJob(request, groups) for request, groups in by_request.items() if _is_all_seen(context, groups)]


def _is_all_seen(context: JobContext, groups: list[Group]) -> bool:
    is_unread = any(group.program.opaque or not is_known("".join(group.program.words[:1])) for group in groups)
    if is_unread or len({group.launch for group in groups}) < len(groups):
        return False
    seen = {launcher for group in groups for launcher in group.launchers if isinstance(launcher, Srun | MpiLauncher)}
    scripts = {script_of(context, group) for group in groups}
    return not any(script.may_reach_nodes or script.launcher_count > len(seen) for script in scripts)


def has_launcher(group: Group) -> bool:
    return any(launcher.convention or launcher.logins() for launcher in group.launchers)


def _is_looped(group: Group) -> bool:
    """Tell whether a replay has seen only the first of several runs. In a scaling study, that is the smallest."""
    return any(branch in shell.looped for shell, branch in group.each(ShellTextLauncher))


def find_idle_nodes(context: JobContext, with_gpus: bool) -> Iterator[Outcome]:
    """Yield a finding for each job that has a node with no rank. Jobs with and without GPUs have different rules."""
    for request, groups in batch_jobs(context):
        uses_gpus = has_gpus(request) or any(isinstance(group.numbering, PythonLauncher) for group in groups)
        if (request.nodes or 0) < 2 or uses_gpus != with_gpus:
            continue
        used = [_count_nodes(context, group, request) for group in groups]
        if all(used) and max(filter(None, used)) < (request.nodes or 0):
            most, at = max((count or 0, at) for at, count in enumerate(used))
            yield from _report_idle_nodes(
                context, groups[at], request, most, "gpu-assignment" if with_gpus else "placement"
            )


def _count_nodes(context: JobContext, group: Group, request: JobRequest) -> int | None:
    """Return how many nodes a launch uses, or None if that is not known or is for another rule to judge."""
    if isinstance(group.numbering, PythonLauncher):
        agent = next((each for each in agents(context) if each.group is group), None)
        if not agent or agent.config.value("nnodes") not in (None, "1") or not agent.all_options_known:
            return None
    if not any(isinstance(launcher, Srun | MpiLauncher) or launcher.logins() for launcher in group.launchers):
        return 1
    counts, _ = count_launch(context, group)
    if counts.selects_nodes or script_of(context, group).runs_side_by_side or _is_looped(group):
        return None
    if is_probed(context, group):
        return len({host.name for host in context.hosts if host.group is group})
    launcher = counts.launcher
    if counts.nodes or not isinstance(launcher, MpiLauncher) or launcher.options.has(*SPREADING_OPTIONS):
        return counts.nodes
    if (
        not counts.copies
        or not request.tasks
        or any(re.search("rmaps|PERHOST", name) for name in launcher.launcher_env.env)
    ):
        return None
    is_even = request.tasks_per_node or counts.copies < (request.nodes or 0)
    return min(counts.copies, divide_up(counts.copies, request.tasks_per_node or 1)) if is_even else None


def _report_idle_nodes(
    context: JobContext, group: Group, request: JobRequest, used: int, category: Category
) -> Iterator[Outcome]:
    program, (counts, _) = program_of(context, group), count_launch(context, group)
    is_alone = (counts.copies or 1) == 1 and not isinstance(group.numbering, PythonLauncher)
    if is_alone and (asks := program.pending()):
        yield from asks
        return
    severity = _weigh_lone_process(program, request) if is_alone else "warning"
    if severity is None:
        return
    evidence = [*request_evidence(request.origin("nodes", "tasks"), f"asks for {request.nodes} nodes")]
    if counts.launcher:
        title = f"the job has {request.nodes} nodes, and {counts.launcher.label} starts ranks on only {used}"
        evidence += counts.evidence()
        is_total = request.tasks and parse_count(counts.origin) == counts.copies
        edits = replaced(counts.origin or "", str(request.tasks)) if is_total else ()
        fixes = [Fix("start ranks on every node", edits=edits), Fix(f"or ask for {counted(used, 'node')}")]
    else:
        title = f"the job has {request.nodes} nodes, and nothing in the script starts a rank on any but the first"
        fixes = [Fix(f"start it with `{request.launcher}` if it can work on several nodes, or else ask for one node")]
    yield attach_to_group(context, group, build_finding(category, severity, title, evidence, fixes))


def _weigh_lone_process(program: RankProgram, request: JobRequest) -> Severity | None:
    """Return how sure it is that one process leaves the other nodes idle. Some programs start their own launcher."""
    if program.is_opaque or program.is_idle:
        return None
    if program.was_searched:
        may_start_job = program.sign("starts_jobs") or (program.is_native and not program.is_self_contained)
        return None if may_start_job else "warning"
    return "warning" if program.is_python and has_gpus(request) else "note"


def largest_launch(context: JobContext, job: BatchJob) -> tuple[Group, int] | None:
    """Return the job's launch that has the most ranks, and that number, if the launches run one after another."""
    sizes = []
    for group in job.groups:
        counts, each = count_launch(context, group)
        inner = group.launchers[group.launchers.index(counts.launcher) :] if counts.launcher else []
        is_wrapped = any(isinstance(launcher, ShellTextLauncher) for launcher in inner)
        is_only_run = not (_is_looped(group) or script_of(context, group).runs_side_by_side)
        if not counts.copies or not each or is_wrapped or not is_only_run:
            return None
        sizes.append((group, counts.copies * each))
    return max(reversed(sizes), key=lambda pair: pair[1])
