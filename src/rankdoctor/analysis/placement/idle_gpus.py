"""Finds the GPUs that a batch job holds on its ranks' nodes, and that no rank uses."""

from collections.abc import Iterator

from rankdoctor.analysis.gpu.job import VISIBLE
from rankdoctor.analysis.placement.allocation import attach_to_group, request_evidence, script_of
from rankdoctor.analysis.placement.cpus import cpu_placements
from rankdoctor.analysis.placement.nodes import batch_jobs, largest_launch
from rankdoctor.analysis.placement.placement import Placement
from rankdoctor.analysis.placement.programs import program_of
from rankdoctor.engine.context import JobContext, Outcome
from rankdoctor.engine.findings import build_finding
from rankdoctor.jobfiles.edits import replaced
from rankdoctor.launch.job import Group
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.counts import parse_count
from rankdoctor.text.cpu_lists import parse_cpu_list
from rankdoctor.text.wording import counted


def find_idle_gpus(context: JobContext) -> Iterator[Outcome]:
    """Yield an `unused-gpus` finding where the ranks cannot see all of a node's GPUs, or use only one each."""
    for job in batch_jobs(context):
        given, largest = job.request.granted_gpus, largest_launch(context, job)
        gpus = parse_count(given) or 0
        if gpus < 2 or not largest:
            continue
        group = largest[0]
        placements = [each for each in cpu_placements(context) if each.group is group and not each.is_whole_job]
        if not placements or program_of(context, group).is_idle:
            continue
        placement = max(placements, key=lambda each: each.ranks)
        if finding := _hidden_gpus(context, group, placement, gpus, given):
            yield attach_to_group(context, group, finding)
        elif placement.ranks < gpus:
            yield from _too_few_ranks(context, group, placement, gpus, given)


def _hidden_gpus(
    context: JobContext, group: Group, placement: Placement, gpus: int, given: str | None
) -> Finding | None:
    mask, commands = placement.variables.get(VISIBLE, ""), script_of(context, group).commands
    visible = len(parse_cpu_list(mask))
    # Slurm sets the variable too, and a script may give each of its launches another value.
    is_scripts_own = commands.count(VISIBLE) == 1 and any(
        f"{VISIBLE}={quote}{mask}" in commands for quote in ("", '"', "'")
    )
    if not is_scripts_own or not 0 < visible < gpus or (placement.ranks > visible and placement.expects_gpu_per_rank):
        return None
    return build_finding(
        "gpu-assignment",
        "warning",
        f"a node has {gpus} GPUs for the job, and `{VISIBLE}={mask}` hides {gpus - visible} of them",
        request_evidence(given, f"asks for {gpus} GPUs on each node"),
        [Fix(f"leave `{VISIBLE}` to Slurm, or ask for {counted(visible, 'GPU')}")],
        subject=VISIBLE,
        at=mask,
    )


def _too_few_ranks(
    context: JobContext, group: Group, placement: Placement, gpus: int, given: str | None
) -> Iterator[Outcome]:
    """Report ranks that are fewer than the GPUs, if their code shows that each uses only one."""
    program = program_of(context, group)
    if not program.is_python:
        return
    yield from program.pending()
    if not program.is_self_contained or program.sign("uses_several_gpus") or "torch" not in program.packages:
        return
    evidence: list[Evidence | str] = [
        *request_evidence(given, f"asks for {gpus} GPUs on each node"),
        f"nothing in {program.label} or its own modules was seen to use a second GPU",
    ]
    origin = placement.ranks_origin
    edits = replaced(origin, str(gpus)) if placement.expects_gpu_per_rank and origin == str(placement.ranks) else ()
    fixes = [Fix(f"start one rank for each GPU, or ask for {counted(placement.ranks, 'GPU')}", edits=edits)]
    title = f"a node has {counted(placement.ranks, 'rank')} for {gpus} GPUs"
    yield attach_to_group(context, group, build_finding("gpu-assignment", "warning", title, evidence, fixes, at=origin))
