"""The job reads a rank variable that an outer launcher has set, and that is wrong for its ranks.

Nothing fails at once. Under `mpirun` inside `sbatch`, `SLURM_LOCALID` is 0 on every rank, because it describes
the daemon that Slurm started and not the ranks that the daemon starts. Every rank on a node then takes GPU 0. The
same holds for `SLURM_PROCID` under `srun torchrun`.

    mpirun python train.py                                                                      # before
    mpirun sh -c 'export SLURM_LOCALID=$OMPI_COMM_WORLD_LOCAL_RANK; exec "$@"' sh python train.py

A read with a fallback, or one that the job may not come to, gives a warning or a note. Nothing is reported when
the job also reads its own launcher's rank, since it may then want the outer number as that of the node. A variable
that the command sets itself is reported only if every rank gets the same value.
"""

from collections.abc import Iterator

from rankdoctor.analysis.variables.reads import convention_of, mappings, values, wrong_reads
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
            seen = f"reads {read.name}, which is {_row(host, read.name)}; {right} is {_row(host, right)}"
            evidence.append(host.evidence(seen, read.place))
        certain, required = reads[0].certain, any(read.required for read in reads)
        finding = build_finding(
            "rank-env",
            "note" if not certain else "error" if required else "warning",
            f"the job reads {listed(read.name for read in reads)}, wrong for the ranks that {launcher.label} starts",
            evidence,
            tuple(mappings(host)) if certain else (),
            confidence="confirmed" if certain else "possible",
            subject=reads[0].name,
            at=reads[0].place,
        )
        yield host.report(finding, by_model=True)


def _row(host: HostContext, name: str) -> str:
    row = values(host, name)
    return " ".join(row[:8]) + " ..." * (len(row) > 8)
