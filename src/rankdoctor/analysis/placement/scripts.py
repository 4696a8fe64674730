"""The ranks that a script starts, compared with its GPUs and its allocation. `pods` does this for manifests."""

from collections.abc import Iterator

from rankdoctor.analysis.gpu.masks import ANY_VENDORS
from rankdoctor.analysis.job_files.text import attach_to_line, evidence_at, model_of, request_of
from rankdoctor.analysis.placement.launch_counts import (
    LaunchCounts,
    agents,
    count_copies,
    may_oversubscribe,
    ranks_per_agent,
    ranks_per_node,
)
from rankdoctor.analysis.placement.placement import Placement
from rankdoctor.engine.context import JobContext
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.jobfiles.workload import Manifest
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.mpi.hosts import total_slots
from rankdoctor.launch.mpi.openmpi import OpenMpi
from rankdoctor.launch.python.accelerate import Accelerate
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.python.torchrun import Torchrun
from rankdoctor.model.report import Evidence, Finding, Fix, Severity
from rankdoctor.text.counts import parse_count
from rankdoctor.text.traced import extent, is_known, standing_for
from rankdoctor.text.wording import counted


def script_placements(context: JobContext) -> Iterator[Placement]:
    """Yield the placement of each launch whose ranks on a node can be counted, except those of `pod_placements`."""
    model = model_of(context)
    for group in context.job.groups:
        launcher = group.numbering
        if not launcher or (isinstance(launcher, MpiLauncher | Torchrun) and isinstance(model.workload, Manifest)):
            continue
        position, is_agent = group.launchers.index(launcher), isinstance(launcher, PythonLauncher)
        if is_agent:
            outer, origin = count_copies(context, group, position), ranks_per_agent(group)
            ranks = parse_count(origin)
        else:
            outer = count_copies(context, group, position + 1)
            ranks, origin = outer.per_node, outer.origin
        if not ranks:
            continue
        variables, request = model.modelled_env(group.path).env.values, request_of(context, group)
        masks = (variables[name] for name in ANY_VENDORS if name in variables and is_known(variables[name]))
        gpus = _usable_gpus(outer, next(masks, None), is_agent)
        yield Placement(
            ranks=ranks,
            ranks_origin=origin or "",
            cpus=request.granted_cpus if request else None,
            gpus=parse_count(gpus),
            gpus_origin=gpus,
            variables=variables,
            expects_gpu_per_rank=is_agent,
            group=group,
            launcher=launcher,
        )


def find_allocation_slot_shortages(context: JobContext) -> Iterator[Finding]:
    """Yield the `too-few-slots` findings of an allocation, in which Open MPI has one slot for each task."""
    for group in context.job.groups:
        request = request_of(context, group)
        launcher = next((each for each in group.launchers if each.convention), None)
        if not request or not isinstance(launcher, OpenMpi) or len(launcher.branches) > 1 or launcher.unknown:
            continue
        if launcher.options.has("--host") or may_oversubscribe(launcher):
            continue
        # A hostfile adds no slots to a Slurm job, unless the script hides the job from Open MPI.
        may_hide_job = not launcher.obeys_slurm or "unset " in model_of(context).workload.source.text
        if launcher.options.has("--hostfile") and may_hide_job:
            continue
        size, each = launcher.options.value("--np"), ranks_per_node(launcher)
        limits = [
            (size, request.tasks, "ranks"),
            (None if size else each, request.tasks_per_node, "ranks on each node"),
        ]
        if parse_count(each) and request.nodes:
            limits.append((size, int(each or 0) * request.nodes, "ranks"))
        for asked, room, what in limits:
            if asked and room and (parse_count(asked) or 0) > room:
                given = request.origin("tasks", "tasks_per_node", "tasks_per_gpu", "nodes")
                evidence = [
                    *evidence_at(given, "sets the size of the allocation"),
                    Evidence("Open MPI refuses such a launch"),
                ]
                fix = Fix("start fewer ranks, or ask for more tasks", edits=replaced(asked, str(room)))
                title = f"{launcher.label} is asked for {asked} {what}, and has room for {room}"
                # Other MPIs start as many as they are asked for.
                severity: Severity = "warning" if launcher.is_guessed else "error"
                yield attach_to_line(
                    context, group, build_finding("mpi", severity, title, evidence, [fix], at=asked), asked
                )
                break


def find_host_slot_shortages(context: JobContext) -> Iterator[Finding]:
    """Yield the `too-few-slots` findings of launch lines that list their own hosts."""
    for group in context.job.groups:
        for launcher, _ in group.each(OpenMpi):
            names, size = launcher.options.value("--host"), launcher.options.value("--np")
            if not names or not size or len(launcher.branches) > 1 or launcher.unknown or may_oversubscribe(launcher):
                continue
            is_counted = all(":" in each for each in names.split(","))
            # In an allocation, a host with no count has the slots that it was granted.
            if not is_known(" ".join(launcher.branches[0].own)) or (not is_counted and launcher.managed):
                continue
            slots = total_slots(launcher.hosts(0))
            if slots and (parse_count(size) or 0) > slots and not launcher.options.has("--hostfile"):
                severity: Severity = "error" if is_counted and not launcher.is_guessed else "warning"
                title = f"{launcher.label} is asked for {size} ranks, and its hosts have {counted(slots, 'slot')}"
                if is_counted:
                    why = f"it is given `{names}`"
                    fix = Fix("start one rank for each slot", edits=replaced(size, str(slots)))
                else:
                    why = f"it is given `{names}`; a host with no `:COUNT` has one slot"
                    fix = Fix("give each host its slots, as `HOST:COUNT`")
                finding = build_finding("mpi", severity, title, [why], [fix], at=size)
                yield attach_to_line(context, group, finding, size, names)


def find_single_node_totals(context: JobContext) -> Iterator[Finding]:
    """Yield an `unused-gpus` finding where the total rank count of `accelerate launch` is one node's GPUs."""
    for agent in (each for each in agents(context) if isinstance(each.launcher, Accelerate) and each.config.node_range):
        total, gpus, nodes = (
            agent.launcher.options.value("--num_processes"),
            agent.counts.gpus,
            parse_count(agent.config.value("nnodes")),
        )
        # One rank on each node may well use all its GPUs.
        if total and nodes and total == gpus and 1 < nodes < int(total):
            title = f"`--num_processes` counts the ranks of all {nodes} nodes, and is one node's {total} GPUs"
            fix = Fix("start one rank for each GPU", edits=replaced(total, str(int(total) * nodes)))
            evidence = evidence_at(gpus, f"gives each node {gpus} GPUs")
            finding = build_finding(
                "gpu-assignment", "warning", title, evidence, [fix], subject="--num_processes", at=total
            )
            yield attach_to_line(context, agent.group, finding)


def _usable_gpus(outer: LaunchCounts, visible: str | None, by_agent: bool) -> str | None:
    """Return the number of GPUs that are requested or that are visible, whichever is smaller."""
    counts = [outer.gpus] if outer.gpus else []
    if by_agent and visible and is_known(visible) and extent(visible) and visible[0].isdigit() and "$" not in visible:
        counts.append(standing_for(str(visible.count(",") + 1), visible))
    return min(counts, key=int, default=None)
