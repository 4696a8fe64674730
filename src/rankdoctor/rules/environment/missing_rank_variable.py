"""The job reads a rank variable that its launcher does not set.

You will have seen one of:

    KeyError: 'PMI_RANK'
    ValueError: ... environment variable RANK expected, but not set

Each launcher has its own names. `PMI_RANK` comes from MPICH, Intel MPI and `srun --mpi=pmi2`, `SLURM_PROCID` from
any `srun`, `OMPI_COMM_WORLD_RANK` from Open MPI, and `RANK` and `MASTER_ADDR` from torchrun and DeepSpeed.

The fix leaves the script as it is, and needs nothing on the nodes:

    srun -n4 python train.py                 # before
    srun --mpi=pmi2 -n4 python train.py      # after
    mpirun -n 4 sh -c 'export PMI_RANK=$OMPI_COMM_WORLD_RANK; exec "$@"' sh python train.py

`rankdoctor exec` does the same for daily use. A read with a fallback is no fault, and one that the job may not
come to is a note.
"""

from collections.abc import Iterator

from rankdoctor.analysis.variables.reads import (
    convention_of,
    failing_reads,
    is_dropped,
    is_rank_variable,
    kept_out,
    mappings,
    wrong_reads,
)
from rankdoctor.data.conventions import roles
from rankdoctor.engine.context import Outcome, Scene, Sight, Stage, listed, location
from rankdoctor.model.python import Read
from rankdoctor.model.report import Evidence, Finding, Fix

STAGE = Stage.INITIALISE
READS = "both"


def judge(scene: Scene) -> Iterator[Outcome]:
    for sight in scene.sights:
        reads = [r for r in failing_reads(sight) if is_rank_variable(r.name) and not is_dropped(sight, r)]
        if reads:
            certain = [read for read in reads if read.certain]
            sure = [read for read in certain if not _condition(sight, read.name)]
            finding = sight.found(_finding(sight, sure or certain or reads), by_model=True)
            yield sight.unless_made(finding, "variable", finding.subject or "")
        elif sight.view.facts.python and sight.group.numbering and not wrong_reads(sight):
            yield sight.passed("the rank variables that the job reads")


def _finding(sight: Sight, reads: list[Read]) -> Finding:
    hop, certain = sight.group.numbering, reads[0].certain
    names = list(dict.fromkeys(read.name for read in reads))
    which = f"which {hop.label} does not set" if hop else "and no launcher is there to set that"
    if barrier := kept_out(sight, names):
        which = f"which {barrier.label} keeps out of the container"
    advice = Fix("start it under a launcher that sets them, or read the names that this one sets")
    condition = _condition(sight, names[0])
    unless = [Evidence(f"{names[0]} is set all the same if {condition}")] * bool(condition)
    return Finding(
        category="rank-env",
        severity="note" if not certain else "warning" if condition else "error",
        confidence="confirmed" if certain else "possible",
        subject=names[0],
        title=f"the job {'reads' if certain else 'may read'} {listed(names)}, {which}",
        location=location(reads[0].place),
        evidence=(*(_evidence(sight, read) for read in reads[:12]), *unless),
        fixes=tuple(mappings(sight) or [advice]) if certain else (),
    )


def _condition(sight: Sight, name: str) -> str | None:
    """For a job file: what could supply the variable, and cannot be seen from the file."""
    ground = sight.scene.model.ground(sight.group.path) if sight.scene.model else None
    if ground and ground.env.open and name not in ground.perhaps:
        if roles().get(name, "").startswith("master"):
            return "the job inherits it from somewhere that the file does not show"
        if name.startswith("SLURM_") and not ground.role and "SLURM_JOB_ID" not in ground.env.values:
            return "the script runs in a Slurm job"
    return ground.perhaps.get(name) if ground else None


def _evidence(sight: Sight, read: Read) -> Evidence:
    own, hop = convention_of(sight), sight.group.numbering
    env = sight.view.env_of(sight.view.ranks[0])
    names = own.names(roles()[read.name]) if own and read.name in roles() else ()
    instead = next((f"; {hop.label} sets {name}" for name in names if hop and name in env), "")
    reads = f"calls `{read.by}`, which needs {read.name}" if read.by else f"reads {read.name} with no fallback"
    return sight.evidence(reads + instead, read.place)
