"""Lists the launchers that can appear in a command, and recognises them by a command's words."""

import pkgutil
import re
from functools import cache

from rankdoctor.launch.launcher import Launcher
from rankdoctor.model.launcher_env import Executable
from rankdoctor.text.words import Argv, is_python, name_of

# The first one that claims a command gets it. They are imported by name because the shell launchers use this module.
LAUNCHERS = (
    "wrappers.site:SiteWrapper",
    "containers.apptainer:Apptainer",
    "containers.docker:Docker",
    "containers.enroot:Enroot",
    "containers.kubectl:Kubectl",
    "containers.shifter:Shifter",
    "mpi.hydra:Hydra",
    "mpi.openmpi:OpenMpi",
    "python.accelerate:Accelerate",
    "python.deepspeed:Deepspeed",
    "python.horovodrun:Horovodrun",
    "python.paddle:Paddle",
    "python.torchrun:Torchrun",
    "python.torchtune:Torchtune",
    "remote.ssh:Ssh",
    "schedulers.steps:Jsrun",
    "schedulers.steps:Pals",
    "schedulers.submit:Submit",
    "slurm.salloc:Salloc",
    "slurm.sbatch:Sbatch",
    "wrappers.affinity:Affinity",
    "wrappers.conda:Conda",
    "wrappers.env:Env",
    "wrappers.nsys:Nsys",
    "wrappers.plain:Plain",
    "wrappers.rankdoctor_exec:RankdoctorExec",
    "wrappers.sudo:Sudo",
    "shell.shells:Shell",
    "shell.shells:Eval",
    "shell.shells:ShellScript",
    # Where one of these is really a site's wrapper script, it is read as a script.
    "slurm.srun:Srun",
    "wrappers.uv:Uv",
)
_MPI_LAUNCHER = re.compile(r"mpirun|mpiexec|orterun|prterun|oshrun")


@cache
def launcher_classes() -> list[type[Launcher]]:
    return [pkgutil.resolve_name(f"{__package__}.{name}") for name in LAUNCHERS]


def find_launcher(words: Argv, executable: Executable | None) -> type[Launcher] | None:
    """Return the class of the launcher that the command starts with, or None for a plain program."""
    return next((kind for kind in launcher_classes() if kind.claims(words, executable)), None)


def starts_ranks(word: str) -> bool:
    """Tell whether a command of this name is a Python or a known launcher."""
    name = name_of(word)
    return is_python(name) or is_mpi_launcher(name) or name in _names()


def is_mpi_launcher(word: str) -> bool:
    """Tell from its name alone whether a command is an MPI launcher."""
    return bool(_MPI_LAUNCHER.match(name_of(word)))


def lacks_verb(word: str, arguments: Argv) -> bool:
    """Tell whether a launcher is used for something other than launching, as in `docker pull` or `uv sync`."""
    return any(
        name_of(word) in kind.names and kind.verbs and not {*kind.verbs} & {*arguments} for kind in launcher_classes()
    )


def reaches_hosts(word: str) -> bool:
    """Tell whether a command of this name starts its program on other hosts."""
    return is_mpi_launcher(word) or any(
        name_of(word) in kind.names and kind.chooses_hosts for kind in launcher_classes()
    )


def numbering_names() -> list[str]:
    """Return the names of the launchers that always number ranks, except MPI launchers, which can have any name."""
    return [name for kind in launcher_classes() if kind.convention for name in kind.names]


@cache
def _names() -> frozenset[str]:
    return frozenset(name for kind in launcher_classes() for name in kind.names)
