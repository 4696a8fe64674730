"""A job's ranks and threads use at most half of the CPUs that it asks for.

The job runs, but no faster than a smaller one. Usually a count in the launch line was not raised with the request.

    #SBATCH --ntasks=32
    mpirun -np 8 ./solver    # before
    mpirun ./solver          # after

It is also reported where the job asks for several CPUs for each task, and then tells an OpenMP program to start one
thread, or has `mpirun` bind it to one core.

Leaving CPUs idle is a common way to give each rank more memory. So a job is not judged if it asks for whole nodes or
for GPUs, if the launch line spreads its ranks with an option, or if the script speaks of memory.
"""

import re
from collections.abc import Iterator

from rankdoctor.analysis.placement.allocation import attach_to_group, has_gpus, request_evidence, script_of
from rankdoctor.analysis.placement.cpus import cpu_placements
from rankdoctor.analysis.placement.launch_counts import SPREADING_OPTIONS, count_launch
from rankdoctor.analysis.placement.nodes import batch_jobs, largest_launch
from rankdoctor.analysis.placement.placement import Placement
from rankdoctor.analysis.placement.programs import program_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.launch.job import Group
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Finding, Fix
from rankdoctor.text.wording import counted

STAGE = Stage.RUN
READS = "both"

_DELIBERATE = re.compile(
    r"(?i)memory|\bRAM\b|--mem-per-cpu|bandwidth|under-?(populat|subscrib)|sparse|half|scaling|bench"
)


def judge(context: JobContext) -> Iterator[Outcome]:
    for job in batch_jobs(context):
        largest = largest_launch(context, job)
        if not largest or not job.request.is_for_slurm or job.request.is_exclusive or has_gpus(job.request):
            continue
        group, ranks = largest
        script, program = script_of(context, group), program_of(context, group)
        placement = next((each for each in cpu_placements(context) if each.group is group), None)
        if not placement or program.is_opaque or program.is_idle or _DELIBERATE.search(script.text):
            continue
        finding = _unused_tasks(context, group, job.request, placement, ranks)
        if finding is None and program.fills_its_cpus and not script.counts_on_hyperthreads:
            finding = _one_thread(job.request, placement)
        if finding:
            yield attach_to_group(context, group, finding)


def _unused_tasks(
    context: JobContext, group: Group, request: JobRequest, placement: Placement, ranks: int
) -> Finding | None:
    launcher, program = group.numbering, program_of(context, group)
    if not isinstance(launcher, Srun | MpiLauncher) or not request.tasks:
        return None
    if launcher.options.has(*SPREADING_OPTIONS, "--ntasks-per-node", "--cpus-per-task", "--distribution"):
        return None
    threads = placement.threads.each if placement.threads else 1
    may_have_threads = not placement.threads and ("OMP_NUM_THREADS" in placement.variables or program.fills_its_cpus)
    # A single Python rank may spawn the others, and a program that is not known to use MPI may have threads of its own.
    if may_have_threads or not program.mpi_sign or (ranks == 1 and program.is_python):
        return None
    if 2 * ranks * threads > request.tasks:
        return None
    counts, _ = count_launch(context, group)
    origin = counts.origin or ""
    return build_finding(
        "placement",
        "warning",
        f"the job has {request.tasks} tasks, and {launcher.label} starts only {counted(ranks, 'rank')}",
        request_evidence(request.origin("tasks", "tasks_per_node"), f"asks for {request.tasks} tasks"),
        [Fix("start a rank for each task, or ask for fewer", edits=replaced(origin, str(request.tasks // threads)))],
        at=origin,
    )


def _one_thread(request: JobRequest, placement: Placement) -> Finding | None:
    """Report an OpenMP program that gets one thread, although each task has several CPUs."""
    cpus, threads, binder = request.cpus_per_task or 1, placement.threads, placement.binder
    if cpus < 2 or (request.tasks or 1) > 1:
        return None  # Several ranks with spare CPUs are how a node is under-populated.
    evidence = request_evidence(request.origin("cpus_per_task"), f"asks for {cpus} CPUs for each task")
    title = f"the job has {cpus} CPUs for an OpenMP program, which gets one thread"
    if threads and threads.each == 1:
        fix = Fix("set `OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK`")
        return build_finding("placement", "warning", title, [*evidence, f"the program has {threads.setting}"], [fix])
    if not threads and binder and placement.masks and all(len(rank.cpus) == 1 for rank in placement.masks):
        why = "OpenMP starts a thread for each CPU that the rank is bound to"
        return build_finding("placement", "warning", title, [*evidence, binder.why, why], binder.fixes)
    return None
