"""A job asks for several tasks, and its script starts a parallel program without a launcher.

`sbatch` runs the script once, on the first node. An MPI program then works alone, as rank 0 of 1, and exits with status
0. Lightning sees Slurm's variables, leaves it to `srun` to start the other ranks, and waits for them for ever:

    Initializing distributed: GLOBAL_RANK: 0, MEMBER: 1/2

    #SBATCH --nodes=2 --ntasks-per-node=4
    ./solver         # before
    srun ./solver    # after

A Python script with no launcher is also reported if the job has one task for each of its several GPUs, unless the
script is seen to start processes or to use several GPUs itself.

It is an error if Lightning is told to use several nodes, and otherwise a warning. A script is not judged if another of
its lines has a launcher, if it runs programs side by side on one node, or if the program has a thread for each task.
"""

from collections.abc import Iterator

from rankdoctor.analysis.placement.allocation import attach_to_group, request_evidence, script_of
from rankdoctor.analysis.placement.cpus import cpu_placements
from rankdoctor.analysis.placement.nodes import batch_jobs, has_launcher
from rankdoctor.analysis.placement.programs import RankProgram, program_of
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.request import JobRequest
from rankdoctor.launch.shell.text import ShellTextLauncher
from rankdoctor.model.report import Evidence, Finding, Fix, Severity
from rankdoctor.text.wording import counted

STAGE = Stage.RUN
READS = "both"
EXPLAINS = ("idle-nodes", "idle-cpus", "unused-gpus")

_LIGHTNING = {"lightning", "pytorch_lightning", "lightning_fabric"}


def judge(context: JobContext) -> Iterator[Outcome]:
    for request, groups in batch_jobs(context):
        tasks, is_on_one_node = request.tasks or request.nodes or 1, (request.nodes or 1) == 1
        if tasks < 2 or any(map(has_launcher, groups)):
            continue
        for group in reversed(groups):
            program = program_of(context, group)
            if program.is_idle or program.is_opaque or (is_on_one_node and _fills_node(context, group, tasks)):
                continue
            if program.is_python and (asks := program.pending()):
                yield from asks
            elif finding := _judge_program(context, group, program, request, tasks):
                yield attach_to_group(context, group, finding)
                break


def _fills_node(context: JobContext, group: Group, tasks: int) -> bool:
    """Tell whether the script uses its tasks as plain CPUs, for threads or for several programs at once."""
    placement = next((each for each in cpu_placements(context) if each.group is group), None)
    has_threads = bool(placement and placement.threads and placement.threads.each >= tasks)
    return has_threads or script_of(context, group).runs_side_by_side


def _judge_program(
    context: JobContext, group: Group, program: RankProgram, request: JobRequest, tasks: int
) -> Finding | None:
    severity: Severity = "warning"
    nodes, trainer = request.nodes or 1, program.sign("trainer")
    if program.sign("starts_jobs"):
        return None
    if sign := program.mpi_sign:
        what, evidence = "runs as a single rank", [Evidence(f"{program.label} {sign}")]
    elif not request.is_for_slurm:
        return None  # Its slots may be meant as plain CPUs.
    elif trainer and program.packages & _LIGHTNING:
        several = program.sign("several_nodes")
        if not several and (program.sign("one_device") or (nodes == 1 and (request.gpus_per_node or 0) < 2)):
            return None
        place = several or trainer
        text = f"has `{several.text}`" if several else "uses Lightning"
        evidence = [Evidence(f"{text}; under Slurm, Lightning starts no ranks itself", None, place.path, place.line)]
        what = "waits for ranks that nobody starts" if several else "runs as a single rank, or waits for the others"
        is_detected = request.tasks and request.options.get("--job-name") not in ("bash", "interactive")
        if several and is_detected and not program.sign("starts_processes"):
            severity = "error"
    elif nodes == 1 and program.is_python and request.gpus_per_node == tasks and _may_need_tasks(program):
        what = "runs as a single process"
        evidence = [Evidence(f"one task for each of {tasks} GPUs is a request for a launch with `srun`")]
    else:
        return None
    asked = f"asks for {counted(tasks, 'task')}" + (f" on {nodes} nodes" if nodes > 1 else "")
    evidence += request_evidence(
        request.origin("tasks", "tasks_per_node", "nodes"), f"{asked}, but the script runs only once"
    )
    title = f"{program.label} is started without a launcher, so it {what}"
    return build_finding(
        "placement", severity, title, evidence, _fixes(context, group, program, request), confidence="likely"
    )


def _may_need_tasks(program: RankProgram) -> bool:
    """Tell whether nothing shows that one process of it can use several GPUs."""
    if program.sign("starts_processes") or program.sign("uses_several_gpus"):
        return False
    return not program.packages & {"jax", "tensorflow", "keras", "transformers", "vllm", "ray", "ultralytics"}


def _fixes(context: JobContext, group: Group, program: RankProgram, request: JobRequest) -> Iterator[Fix]:
    # Where `srun` does not fit the MPI, the proof fails, and `mpirun` is tried.
    launchers = [request.launcher, "mpirun"] if program.mpi_sign else [request.launcher]
    shell, branch = next(reversed([*group.each(ShellTextLauncher)]), (None, 0))
    for launcher in launchers if shell else ():
        if shell and (words := shell.with_prefix([launcher], {branch})):
            yield context.job.amended({shell: words}).as_fix(f"start it with `{launcher}`")
    if not shell:
        yield Fix(f"start it with `{request.launcher}`")
