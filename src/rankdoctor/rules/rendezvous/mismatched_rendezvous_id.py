"""Each node draws a rendezvous id of its own.

You will have seen the job hang at its start, until:

    torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError

Agents meet only under the same `--rdzv_id`. Text in single quotes, or in a pod's command, is expanded on each node.

    srun bash -c 'torchrun --rdzv_id=$RANDOM ...'          # before
    srun bash -c 'torchrun --rdzv_id=$SLURM_JOB_ID ...'    # after

`srun torchrun --rdzv_id=$RANDOM` is sound, since the batch script's shell draws the number once.
"""

from collections.abc import Iterator

from rankdoctor.analysis.job_files.text import attach_to_line, request_of
from rankdoctor.analysis.rendezvous.job_file_values import unshared
from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.report import Fix, Severity

STAGE = Stage.CONNECT
READS = "files"


def judge(context: JobContext) -> Iterator[Outcome]:
    for told, span, evidence in unshared(context, "id"):
        fix = Fix("give every node the same id")
        if request_of(context, told.group):
            fix = Fix("use the job's id", edits=(span.edit("${SLURM_JOB_ID}"),))
        title = f"`{told.name}` is drawn at random on each node, so the agents never meet"
        severity: Severity = "error" if told.binding else "warning"
        finding = build_finding("rendezvous", severity, title, evidence, [fix], subject=told.name, at=span)
        yield attach_to_line(context, told.group, finding, told.value)
