"""Tells which MPI's launcher a line means, where no image shows it."""

import re
from collections.abc import Mapping
from functools import lru_cache

from rankdoctor.launch.grammar import UsageError
from rankdoctor.launch.mpi.foreign_options import with_foreign
from rankdoctor.model.launcher_env import MpiLauncher
from rankdoctor.text.words import Argv, frozen

_KINDS = (MpiLauncher("openmpi4"), MpiLauncher("openmpi5"), MpiLauncher("mpich"), MpiLauncher("intelmpi"))
_SIGNS = {"openmpi": r"OMPI_MCA_|open-?mpi|hpcx", "mpich": r"^HYDRA_|mpich", "intelmpi": r"^I_MPI_|/intel/"}


def likeliest(words: Argv, env: Mapping[str, str]) -> tuple[MpiLauncher, bool]:
    """The kind, and whether the line's options, its path or its variables rule the other family out."""
    fitting = _fitting(tuple(frozen(words[1:])))
    shown = "\n".join([words[0], *env])
    signed = [each for each in fitting if re.search(_SIGNS[each.kind.rstrip("45")], shown, re.M)]
    kinds = signed or fitting
    return kinds[0], len({each.kind.startswith("openmpi") for each in kinds}) == 1


@lru_cache(maxsize=16)
def _fitting(arguments: tuple[str, ...]) -> list[MpiLauncher]:
    strange = {each: _strange(each, list(arguments)) for each in _KINDS}
    return [each for each in _KINDS if strange[each] == min(strange.values())]


def _strange(launcher: MpiLauncher, words: Argv) -> int:
    """How many of the options it does not have."""
    try:
        return len(with_foreign(launcher.kind).read(words).unknown)
    except UsageError:
        return len(words)
