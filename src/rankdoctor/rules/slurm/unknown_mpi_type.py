"""`srun` is given an `--mpi` type for which this Slurm has no plugin.

You will have seen:

    srun: error: Couldn't find the specified plugin name for mpi/pmix_v3 looking at all files
    srun: error: Invalid MPI type 'pmix_v3', --mpi=list for acceptable types

The types depend on how Slurm was built, so a job file from another cluster often names one that is not there.
SLURM_MPI_TYPE does the same as the option.

    srun --mpi=pmix_v3 ./train   # before
    srun --mpi=pmix ./train      # after

Open MPI needs `pmix`. Where Slurm has none, launch it with its own `mpirun` inside the allocation.
"""

import re
from collections.abc import Iterator

from rankdoctor.engine.context import JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.job import Group
from rankdoctor.launch.slurm.srun import Srun
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.report import Evidence, Fix, Passed, Unchecked
from rankdoctor.text.wording import listed

STAGE = Stage.LAUNCH
EXPLAINS = ("failed-launch", "foreign-launcher")

# Slurm accepts these without listing them.
_UNLISTED = ("", "none", "openmpi", "list")
_WHAT = "that Slurm has the `--mpi` type"


def judge(context: JobContext) -> Iterator[Outcome]:
    for group in context.job.groups:
        for launcher, _ in group.each(Srun):
            if launcher.launcher_env and launcher.mpi_type not in _UNLISTED and UNKNOWN not in launcher.mpi_type:
                yield _judge(context, group, launcher, launcher.launcher_env.host)


def _judge(context: JobContext, group: Group, launcher: Srun, host: str) -> Outcome:
    breakdown = context.probe_results[group].breakdown
    said = breakdown.launch.said if breakdown else ""
    refusal = re.search(rf"(?m)^.*plugin (name )?for mpi/{re.escape(launcher.mpi_type)}\b.*", said)
    if not refusal and (launcher.mpi_type in launcher.mpi_types or not (group.modelled or breakdown)):
        return Passed(_WHAT, (host,))
    if not refusal and not launcher.mpi_types:
        return Unchecked(_WHAT, "`srun --mpi=list` gave no list", (host,))
    evidence = []
    if launcher.mpi_types:
        evidence.append(f"`srun --mpi=list` offers {listed(launcher.mpi_types, 8)}")
    if refusal:
        evidence.append(f"a trial launch printed: {refusal[0]}")
    families = {view.facts.mpi.family for view in context.probe_results[group].views if view.facts.mpi}
    wanted = ["pmix", "pmi2"] if launcher.mpi_type.startswith("pmix") else ["pmi2", "pmix"]
    wanted = [{"openmpi": "pmix", "mpich": "pmi2"}[family] for family in families] or wanted
    fixes = [
        context.fix(f"have {launcher.label} use {kind}", launcher, launcher.with_mpi(kind))
        for kind in wanted
        if kind in launcher.mpi_types
    ]
    return build_finding(
        "mpi",
        "error",
        f"this Slurm has no `--mpi` type `{launcher.mpi_type}`",
        (Evidence(text, host) for text in evidence),
        [*fixes, Fix("launch with the MPI's own `mpirun` inside the allocation, or have the plugin installed")],
        confidence="confirmed" if refusal else "likely",
        subject=launcher.mpi_type,
        launch=group.launch,
        hosts=[host],
    )
