"""Stands for the launcher of ranks that are already running."""

from rankdoctor.launch.launcher import Launcher, Program

_LABELS = {
    "torch": "`torchrun`",
    "deepspeed": "`deepspeed`",
    "ompi": "Open MPI's `mpirun`",
    "pmi": "a PMI launcher",
    "slurm": "`srun`",
}


class RunningLauncher(Launcher):
    """It is known only by the convention with which it numbered its ranks, so it has no command line to correct."""

    def __init__(self, convention: str, program: Program) -> None:
        self.convention = convention
        self.words = program.words
        self.inner, self.children = [program], [program]

    @property
    def label(self) -> str:
        return _LABELS.get(self.convention or "", "its launcher")
