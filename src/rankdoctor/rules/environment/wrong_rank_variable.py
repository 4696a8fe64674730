"""The job reads a rank variable that an outer launcher set, and its value is wrong for the ranks.

Nothing fails immediately. Under `mpirun` inside `sbatch`, `SLURM_LOCALID` is 0 on every rank, because it describes the
daemon that Slurm started rather than the ranks that the daemon starts. Every rank on a node then uses GPU 0. The same
happens to `SLURM_PROCID` under `srun torchrun`.

    mpirun python train.py                                                                      # before
    mpirun sh -c 'export SLURM_LOCALID=$OMPI_COMM_WORLD_LOCAL_RANK; exec "$@"' sh python train.py

A read with a fallback gives a warning, and a read that the job may not reach gives a note. Nothing is reported if the
job also reads its own launcher's rank, because it may then be using the outer number as its node's. A variable that the
command itself sets is reported only if every rank gets the same value.
"""

from collections.abc import Iterator

from rankdoctor.analysis.variables.reads import convention_of, rank_variable_fixes, values_by_rank, wrong_reads
from rankdoctor.data.conventions import roles
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.text.wording import listed

STAGE = Stage.INITIALISE
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        reads, launcher, own = wrong_reads(host), host.group.numbering, convention_of(host)
        if not (reads and launcher and own):
            continue
        reads = [read for read in reads if read.certain] or reads
        evidence = []
        for read in reads[:12]:
            right = own.names(roles()[read.name])[0]
            seen = (
                f"reads {read.name}, which is {_list_values(host, read.name)}; {right} is {_list_values(host, right)}"
            )
            evidence.append(host.evidence(seen, read.place))
        certain, required = reads[0].certain, any(read.required for read in reads)
        finding = build_finding(
            "rank-env",
            "note" if not certain else "error" if required else "warning",
            f"the job reads {listed(read.name for read in reads)}, which is wrong "
            f"for the ranks that {launcher.label} starts",
            evidence,
            tuple(rank_variable_fixes(host)) if certain else (),
            confidence="confirmed" if certain else "possible",
            subject=reads[0].name,
            at=reads[0].place,
        )
        yield host.report(finding, by_model=True)


def _list_values(host: HostContext, name: str) -> str:
    """List the variable's values on the first eight ranks."""
    found = values_by_rank(host, name)
    shown = " ".join(found[:8])
    return f"{shown} ..." if len(found) > 8 else shown
