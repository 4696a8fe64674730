"""The job reads a rank variable that its launcher does not set.

You will have seen one of:

    KeyError: 'PMI_RANK'
    ValueError: ... environment variable RANK expected, but not set

Each launcher has its own names. `PMI_RANK` comes from MPICH, Intel MPI and `srun --mpi=pmi2`, `SLURM_PROCID` from
any `srun`, `OMPI_COMM_WORLD_RANK` from Open MPI, and `RANK` and `MASTER_ADDR` from torchrun and DeepSpeed.

The fix does not change the script, and needs nothing installed on the nodes:

    srun -n4 python train.py                 # before
    srun --mpi=pmi2 -n4 python train.py      # after
    mpirun -n 4 sh -c 'export PMI_RANK=$OMPI_COMM_WORLD_RANK; exec "$@"' sh python train.py

`rankdoctor exec` sets the same variables for everyday use. A read with a fallback is not reported, and a read that the
job may not reach gives a note.
"""

from collections.abc import Iterator

from rankdoctor.analysis.variables.reads import (
    convention_of,
    failing_reads,
    find_dropping_container,
    is_dropped,
    is_rank_variable,
    rank_variable_fixes,
    wrong_reads,
)
from rankdoctor.data.conventions import roles
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.python import Read
from rankdoctor.model.report import Evidence, Finding, Fix
from rankdoctor.text.wording import listed

STAGE = Stage.INITIALISE
READS = "both"


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        reads = [read for read in failing_reads(host) if is_rank_variable(read.name) and not is_dropped(host, read)]
        if reads:
            certain = [read for read in reads if read.certain]
            unconditional = [read for read in certain if not _could_be_set_if(host, read.name)]
            finding = host.report(_finding(host, unconditional or certain or reads), by_model=True)
            yield host.report_missing(finding, "variable", finding.subject or "")
        elif host.view.facts.python and host.group.numbering and not wrong_reads(host):
            yield host.passed("the rank variables that the job reads")


def _finding(host: HostContext, reads: list[Read]) -> Finding:
    launcher, certain = host.group.numbering, reads[0].certain
    names = list(dict.fromkeys(read.name for read in reads))
    which = f"which {launcher.label} does not set" if launcher else "but there is no launcher to set that"
    if container := find_dropping_container(host, names):
        which = f"which {container.label} does not pass into the container"
    advice = Fix("start it under a launcher that sets them, or read the names that this one sets")
    condition = _could_be_set_if(host, names[0])
    unless = [Evidence(f"{names[0]} may still be set if {condition}")] if condition else []
    return build_finding(
        "rank-env",
        "note" if not certain else "warning" if condition else "error",
        f"the job {'reads' if certain else 'may read'} {listed(names)}, {which}",
        [*(_evidence(host, read) for read in reads[:12]), *unless],
        tuple(rank_variable_fixes(host) or [advice]) if certain else (),
        confidence="confirmed" if certain else "possible",
        subject=names[0],
        at=reads[0].place,
    )


def _could_be_set_if(host: HostContext, name: str) -> str | None:
    """Return a condition, not visible in the job file, under which the variable would be set after all."""
    modelled_env = host.context.model.modelled_env(host.group.path) if host.context.model else None
    if modelled_env and modelled_env.env.open and name not in modelled_env.may_be_set:
        if roles().get(name, "").startswith("master"):
            return "the job inherits it from somewhere that the file does not show"
        if name.startswith("SLURM_") and not modelled_env.role and "SLURM_JOB_ID" not in modelled_env.env.values:
            return "the script runs in a Slurm job"
    return modelled_env.may_be_set.get(name) if modelled_env else None


def _evidence(host: HostContext, read: Read) -> Evidence:
    own, launcher = convention_of(host), host.group.numbering
    env = host.view.env_of(host.view.ranks[0])
    names = own.names(roles()[read.name]) if own and read.name in roles() else ()
    instead = next((f"; {launcher.label} sets {name}" for name in names if launcher and name in env), "")
    reads = f"calls `{read.by}`, which needs {read.name}" if read.by else f"reads {read.name} with no fallback"
    return host.evidence(reads + instead, read.place)
