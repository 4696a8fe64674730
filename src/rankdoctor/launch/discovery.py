"""Finds the launchers, and tells by a command's words which of them it is."""

import importlib
import os
import pkgutil
import re
from functools import cache

from rankdoctor.launch.launcher import Launcher
from rankdoctor.model.launcher_env import Executable
from rankdoctor.text.words import Argv, is_python, name_of

_FAMILIES = ("containers", "mpi", "python", "remote", "shell", "slurm", "wrappers")
_MPI_LAUNCHER = re.compile(r"mpirun|mpiexec|orterun|prterun|oshrun")


@cache
def _kinds() -> list[type[Launcher]]:
    """Return every launcher: the subclasses in the families' modules, apart from each family's `base`."""
    modules = [
        importlib.import_module(f"{__package__}.{family}.{found.name}")
        for family in _FAMILIES
        for found in pkgutil.iter_modules([os.path.join(os.path.dirname(__file__), family)])
        if not found.ispkg and found.name != "base"
    ]
    return [
        value
        for module in sorted(modules, key=lambda module: module.__name__.rpartition(".")[2])
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Launcher) and value.__module__ == module.__name__
        if not value.__name__.startswith("_")
    ]


def find_launcher(words: Argv, executable: Executable | None) -> type[Launcher] | None:
    return next((kind for kind in _kinds() if kind.claims(words, executable)), None)


def starts_ranks(word: str) -> bool:
    """Whether a command of this name is a Python or a known launcher."""
    name = name_of(word)
    return is_python(name) or is_mpi_launcher(name) or name in _names()


def is_mpi_launcher(word: str) -> bool:
    """By its name alone."""
    return bool(_MPI_LAUNCHER.match(name_of(word)))


def lacks_verb(word: str, arguments: Argv) -> bool:
    """Whether a launcher is put to another use, as in `docker pull` or `uv sync`."""
    return any(name_of(word) in kind.names and kind.verbs and not {*kind.verbs} & {*arguments} for kind in _kinds())


def reaches_hosts(word: str) -> bool:
    """Whether a command of this name starts its program on other hosts."""
    return is_mpi_launcher(word) or any(name_of(word) in kind.names and kind.chooses_hosts for kind in _kinds())


def numbering_names() -> list[str]:
    """The names of the launchers that always number ranks. An MPI's are not among them, since it may have any."""
    return [name for kind in _kinds() if kind.convention for name in kind.names]


@cache
def _names() -> frozenset[str]:
    return frozenset(name for kind in _kinds() for name in kind.names)
