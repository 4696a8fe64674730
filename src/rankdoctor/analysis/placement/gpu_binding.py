"""Finds a job file's tasks that are bound to one GPU each, and yet select a GPU by their local id."""

import re
from collections.abc import Iterator

from rankdoctor.analysis.gpu.masks import ANY_VENDORS
from rankdoctor.analysis.job_files.text import attach_to_line, evidence_at, model_of, request_of
from rankdoctor.analysis.placement.launch_counts import count_copies
from rankdoctor.engine.context import HostContext, JobContext
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.slurm.request import count_gpus
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.traced import extent

_LOCAL_ID = re.compile(r"\$\{?SLURM_LOCALID\}?")
_UNBINDS = re.compile(r"(?m)^(?!\s*#(?!SBATCH)).*(gpu.bind[= ]|gres/gpu:)", re.I)


def find_selections_of_unbound_gpus(context: JobContext) -> Iterator[Finding]:
    """Yield a `too-few-gpus` finding for each such launch."""
    for host in context.hosts:
        group, request = host.group, request_of(context, host.group)
        if not isinstance(srun := group.numbering, Srun) or not request:
            continue
        each_task = srun.options.value("--gpus-per-task") or request.origin("gpus_per_task") or ""
        if count_gpus("--gpus-per-task", each_task) != 1 or _UNBINDS.search(model_of(context).workload.source.text):
            continue
        if (count_copies(context, group, len(group.path)).per_node or 0) > 1 and (selection := _selection(host)):
            finding = build_finding(
                "gpu-assignment",
                "warning",
                "each task sees only its own GPU, as number 0, and selects one by its local id",
                [*evidence_at(each_task, "makes Slurm bind one GPU to each task"), selection],
                [Fix("select GPU 0, or let every task see all of its node's GPUs with `--gpus-per-node`")],
                subject="--gpus-per-task",
                at=each_task,
            )
            yield attach_to_line(context, group, finding)


def _selection(host: HostContext) -> Evidence | None:
    """Return the line of Python that takes a GPU's index from the task's local id."""
    env, python = model_of(host.context).modelled_env(host.group.path).env.values, host.view.facts.python
    copies = {name for name, value in env.items() if (span := extent(value)) and _LOCAL_ID.fullmatch(span.text)}
    uses = python.gpu_uses if python and not python.sets_visible and copies.isdisjoint(ANY_VENDORS) else ()
    if any("device_count" in use.place.text for use in uses):
        return None
    use = next((each for each in uses if each.device in ("SLURM_LOCALID", *copies)), None)
    return host.evidence(f"selects a GPU by {use.device}", use.place) if use else None
