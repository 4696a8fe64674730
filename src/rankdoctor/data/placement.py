"""What the placement rules know of programs. Each pattern may continue on a new line that starts with `|`."""

import re
from functools import cache

from msgspec import Struct

from rankdoctor.data import load


class ProgramTable(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    mpi_programs: str
    """The names of programs that are built for MPI, for when the file itself cannot be read."""
    interpreters: str
    """The names of programs that run code which rankdoctor does not read."""
    sets_own_threads: str
    """The names of programs that do not start a thread for each CPU when OMP_NUM_THREADS is unset."""
    thread_options: tuple[str, ...]
    """Arguments that override OMP_NUM_THREADS. The first group is the count."""
    openmp_libraries: str
    threaded_libraries: str
    """Other libraries that follow OMP_NUM_THREADS."""
    numerical_libraries: str
    """Other libraries that only a program which computes something loads."""
    parallel_libraries: str
    """Libraries through which a program's copies may find each other."""
    serial_packages: str
    """Python packages that do not divide work among ranks unless the job's own code says so."""
    signs: dict[str, str]
    """What to look for in the job's own Python files, or in the strings of a compiled program."""


@cache
def programs() -> ProgramTable:
    return load("placement", ProgramTable)


def joined(pattern: str) -> str:
    """Return a pattern of the table on one line."""
    return re.sub(r"\n +", "", pattern)
