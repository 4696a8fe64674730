"""A node's ranks start more threads than the job has CPUs there.

You will have seen a job that gets slower as it is given more threads. OpenMP's and MPI's waiting threads spin, so they
take time from those that have work.

    #SBATCH --ntasks-per-node=8 --cpus-per-task=4
    export OMP_NUM_THREADS=32                      # before
    export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK    # after

The threads are counted from OMP_NUM_THREADS, or from an option such as GROMACS's `-ntomp`. If neither is given and
several unbound ranks are probed, each has a thread for every CPU if its code uses OpenMP or NumPy's linear algebra.
`torchrun` with more ranks than CPUs is reported too. A program that loads no threading library has one thread,
whatever it is told.

Twice as many threads as CPUs are accepted if the script speaks of hyperthreads. The finding is only a note where the
cluster may give the job more CPUs than it asks for and could not be asked, and for the OpenMP threads of a Python job
on GPUs, which are mostly idle.
"""

from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import request_of
from rankdoctor.analysis.placement.allocation import (
    admission_of,
    attach_to_group,
    has_gpus,
    request_evidence,
    script_of,
)
from rankdoctor.analysis.placement.cpus import cpu_placements, has_default_threads
from rankdoctor.analysis.placement.placement import Placement
from rankdoctor.analysis.placement.programs import program_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.launch.job import Group
from rankdoctor.model.report import Evidence, Finding, Fix, Passed, Severity
from rankdoctor.text.wording import counted

STAGE = Stage.RUN
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for placement in cpu_placements(context):
        group, cpus = placement.group, placement.cpus
        if not group or not cpus or program_of(context, group).is_idle:
            continue
        program = program_of(context, group)
        nodes = admission_of(group).nodes
        largest_node = max((kind.cpus for kind in nodes), default=cpus)
        if placement.is_whole_job and placement.ranks == 1 and largest_node < cpus:
            # One process cannot use the job's other nodes.
            placement, cpus = placement._replace(is_whole_job=False), largest_node
        if program.has_threaded_blas and placement.name and has_default_threads(placement.variables, placement.masks):
            yield from program.pending()
        if finding := _judge_placement(context, group, placement, cpus):
            yield attach_to_group(context, group, finding, placement.name)
        elif placement.name and placement.threads:
            yield Passed("threads against CPUs", (placement.name,))


def _judge_placement(context: JobContext, group: Group, placement: Placement, cpus: int) -> Finding | None:
    ranks, threads, request = placement.ranks, placement.threads, request_of(context, group)
    each = threads.each if threads else 1
    # Slurm may count cores, each with two hardware threads.
    room = 2 * cpus if not placement.name and script_of(context, group).counts_on_hyperthreads else cpus
    if ranks * each <= room:
        return None
    # MPI launchers and `srun` start more ranks than CPUs only if they are told to.
    if each == 1 and not (placement.expects_gpu_per_rank and request and has_gpus(request)):
        return None
    severity = _weigh(context, group, placement)
    if each == 1 and severity == "note":
        return None
    evidence: list[Evidence] = []
    if request:
        origin = request.origin("cpus_per_task", "tasks_per_node", "tasks")
        evidence = request_evidence(origin, f"gives {placement.host} {counted(cpus, 'CPU')}")
    how_to_ask = ", with `--cpus-per-task`" if request and request.is_for_slurm else ""
    fixes = [Fix(f"ask for {ranks * each} CPUs for these ranks{how_to_ask}")] if request else []
    what, origin = f"{ranks} ranks", placement.ranks_origin
    if threads and each > 1:
        what, origin = f"{ranks * each} threads", threads.origin
        evidence.append(Evidence(f"{threads.setting} gives {each} threads to each of {counted(ranks, 'rank')}"))
        fitting = max(cpus // ranks, 1)
        how = "set OMP_NUM_THREADS to give each rank" if "is not set" in threads.setting else "give each rank"
        fixes.insert(0, Fix(f"{how} {counted(fitting, 'thread')}", edits=replaced(origin, str(fitting))))
    title = f"{placement.host} has {what} for {counted(cpus, 'CPU')}"
    return build_finding("placement", severity, title, evidence, fixes, at=origin)


def _weigh(context: JobContext, group: Group, placement: Placement) -> Severity:
    request = request_of(context, group)
    uses_gpus = has_gpus(request) if request else bool(placement.gpus)
    if uses_gpus and program_of(context, group).is_python and placement.ranks <= (placement.cpus or 0):
        return "note"
    if placement.name or not request or request.origin("cpus_per_task") or "--cpus-per-gpu" in request.options:
        return "warning"
    # Some clusters give every job whole nodes, or several CPUs for each GPU.
    return "warning" if admission_of(group).nodes and not uses_gpus else "note"
