"""An `srun` asks for more CPUs than its job holds, or binds its tasks to CPUs that the job may not have.

You will have seen:

    srun: error: Unable to create step for job 4711: More processors requested than permitted
    srun: error: CPU binding outside of job step allocation, allocated CPUs are: 0x01.

A step needs its number of tasks times its `--cpus-per-task`.

    #SBATCH --ntasks=4
    srun --ntasks=4 --cpus-per-task=2 ./solver    # before
    srun --ntasks=2 --cpus-per-task=2 ./solver    # after

`--cpu-bind=map_cpu` and `mask_cpu` name CPUs by their numbers on the node, so they suit only a job with whole nodes.

Only `check` reports this, since only Slurm knows whether a partition gives whole nodes, and how large they are. It is a
warning if the job may be given more CPUs for its memory, or may by chance get the CPUs that are named.
"""

from collections.abc import Iterator

from rankdoctor.analysis.placement.allocation import (
    admission_of,
    attach_to_group,
    counted_request,
    has_gpus,
    is_probed,
    requested_cpus,
)
from rankdoctor.analysis.placement.binding import find_srun_binding
from rankdoctor.analysis.placement.launch_counts import count_copies
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.admission import Admission
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.counts import divide_up, parse_count
from rankdoctor.text.wording import counted

STAGE = Stage.LAUNCH
EXPLAINS = ("failed-launch", "too-many-threads", "crowded-cpus")


def judge(context: JobContext) -> Iterator[Outcome]:
    for group in context.job.groups:
        request, admission = counted_request(context, group), admission_of(group)
        srun = next((launcher for launcher, _ in group.each(Srun)), None)
        if not srun or not request or not admission.nodes or is_probed(context, group):
            continue
        is_whole = request.is_exclusive or admission.is_exclusive
        # A site may give each GPU several CPUs.
        if has_gpus(request) and not is_whole and not request.origin("cpus_per_task"):
            continue
        cpus = requested_cpus(request, admission)
        finding = _judge_size(context, group, srun, request, admission, cpus) if cpus else None
        if cpus and not finding and not is_whole:
            finding = _judge_binding(srun, admission, cpus)
        if finding:
            yield attach_to_group(context, group, finding)


def _judge_size(
    context: JobContext, group: Group, srun: Srun, request: JobRequest, admission: Admission, cpus: int
) -> Finding | None:
    tasks = count_copies(context, group, group.launchers.index(srun) + 1).copies
    each = parse_count(srun.options.value("--cpus-per-task")) or 1
    if not tasks or srun.options.has("--overcommit") or "--overcommit" in request.options:
        return None
    is_whole, per_core = (
        request.is_exclusive or admission.is_exclusive,
        max(each.threads_per_core for each in admission.nodes),
    )
    held = cpus * (request.nodes or 1)
    # A job is given whole cores, and some sites count each as one CPU.
    if tasks * each <= (held if is_whole else held * per_core):
        return None
    is_sized_by_memory = not is_whole and any(name.startswith("--mem") for name in request.options)
    is_unsized = not is_whole and not request.origin("tasks", "tasks_per_node", "cpus_per_task")
    needed = divide_up(tasks * each, request.nodes or 1)
    return build_finding(
        "placement",
        "warning" if is_sized_by_memory or is_unsized else "error",
        f"`srun` asks for {tasks * each} CPUs, and the job holds {held}",
        [f"it starts {counted(tasks, 'task')} of {counted(each, 'CPU')}; Slurm refuses such a step"],
        [Fix(f"start fewer or smaller tasks, or ask for {needed} CPUs{' on each node' if request.nodes else ''}")],
        confidence="likely",
    )


def _judge_binding(srun: Srun, admission: Admission, cpus: int) -> Finding | None:
    binding, smallest = find_srun_binding(srun), min(kind.cpus for kind in admission.nodes)
    if not binding or not binding.masks or cpus >= smallest or not srun.binds_tasks:
        return None
    return build_finding(
        "placement",
        "warning",
        "`srun` binds its tasks to CPUs by number, and the job does not have the whole node",
        [
            binding.binder.why,
            f"Slurm chooses which {cpus} of a node's {smallest} CPUs the job gets, and refuses any other",
        ],
        [Fix("use `--cpu-bind=cores`, or ask for whole nodes with `--exclusive`")],
    )
