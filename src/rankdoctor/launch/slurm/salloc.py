"""Slurm's `salloc`, which runs its command on this host, with the variables of a new job."""

import posixpath

from rankdoctor.launch.launcher import Allocation, LaunchPoint
from rankdoctor.launch.slurm.base import SlurmAllocator, in_directory
from rankdoctor.probe.frames import SH_SAY
from rankdoctor.text.words import Argv, name_of

ENDED_EARLY = (r"Slurm job \d+ has expired|Job/step already completing or completed", "the probing job ended early")
# The variables that salloc sets. From Slurm 23.11 on, some tell the MPI launchers how to start their daemons.
_JOB_VARIABLES = "^((SLURM|SRUN)_|(OMPI|PRTE)_MCA_plm_slurm_args=|(I_MPI_)?HYDRA_(BOOTSTRAP|LAUNCHER_EXTRA))"
# The allocation lasts until this command's input closes, so it ends even if rankdoctor is killed.
_HOLD = (
    f"{SH_SAY}{{ env | grep -E '{_JOB_VARIABLES}' | grep -v ^SLURM_JWT=; printf '\\0'; }} | say granted; "
    'echo "rankdoctor holds job $SLURM_JOB_ID." >&2; read line; exit 0'
)


class Salloc(SlurmAllocator):
    names = ("salloc",)
    probe_only_errors = (ENDED_EARLY,)

    def __init__(self, words: Argv, point: LaunchPoint) -> None:
        super().__init__(words, point)
        self.read_options(point)
        self.plan_probe(point)
        self.ask_slurm(point)
        self.inner = [self.rest] if self.rest else []

    def allocation(self, minutes: int) -> Allocation | None:
        if self.modelled:
            return None
        return Allocation(
            hold=[*self.probe_request(minutes), "/bin/sh", "-c", _HOLD],
            queued=r"job allocation (\d+)",
            granted=r"rankdoctor holds job (\d+)\.",
            cancel=[self.sibling_program("scancel"), "--quiet"],
        )

    def probe(self, branch: int, inner: Argv) -> Argv:
        reported = self.grant.details if self.grant else ""
        granted = dict(line.split("=", 1) for line in reported.splitlines() if "=" in line)
        variables = self.model() if self.modelled else granted
        variables["SLURM_JOB_NAME"] = str(self.options.value("--job-name") or name_of(self.rest[0]))
        chdir = self.options.value("--chdir")
        return in_directory(
            chdir and posixpath.join(self.launcher_env.cwd, chdir), variables, inner, self.inherited_job_variables()
        )
