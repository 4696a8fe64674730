"""The options of the launchers that start ranks or allocate nodes, whatever their family."""

from rankdoctor.launch.grammar import Grammar, Options, grammar
from rankdoctor.launch.launcher import Launcher
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.launch.python.base import PythonLauncher
from rankdoctor.launch.slurm.base import SlurmAllocator
from rankdoctor.launch.slurm.srun import Srun


def option_sets(launcher: Launcher) -> list[tuple[Grammar, Options]]:
    """Return the options in each part of the launcher's command line, with the table that they were read by."""
    if isinstance(launcher, PythonLauncher):
        return [(launcher.grammar, launcher.options)]
    if isinstance(launcher, MpiLauncher):
        return [(launcher.grammar, segment.options) for segment in launcher.segments]
    if isinstance(launcher, Srun):
        return [(grammar("srun"), launcher.options)]
    if isinstance(launcher, SlurmAllocator):
        return [(grammar(launcher.names[0]), part) for part in launcher.given]
    return []
