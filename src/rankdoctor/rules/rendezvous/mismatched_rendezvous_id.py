"""Each node picks its own random rendezvous id.

You will have seen the job hang at its start, until:

    torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError

Agents find each other only if they have the same `--rdzv_id`. Text in single quotes, or in a pod's command, is expanded
separately on each node.

    srun bash -c 'torchrun --rdzv_id=$RANDOM ...'          # before
    srun bash -c 'torchrun --rdzv_id=$SLURM_JOB_ID ...'    # after

`srun torchrun --rdzv_id=$RANDOM` is correct, because the batch script's shell picks the number once.
"""

from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line, request_of
from rankdoctor.analysis.rendezvous.job_file_values import find_per_node_values
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix, Severity

STAGE = Stage.CONNECT
READS = "files"


def judge(context: JobContext) -> Iterator[Outcome]:
    for given, span, evidence in find_per_node_values(context, "id"):
        fix = Fix("give every node the same id")
        if (request := request_of(context, given.group)) and request.is_for_slurm:
            fix = Fix("use the job's id", edits=(span.edit("${SLURM_JOB_ID}"),))
        title = f"`{given.name}` is picked at random on each node, so the agents never find each other"
        severity: Severity = "error" if given.for_launcher else "warning"
        finding = build_finding("rendezvous", severity, title, evidence, [fix], subject=given.name, at=span)
        yield attach_to_line(context, given.group, finding, given.value)
