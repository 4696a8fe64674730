"""Tells which MPI's launcher a line means, where no image shows it."""

import re
from collections.abc import Mapping
from functools import lru_cache

from rankdoctor.launch.grammar import UsageError
from rankdoctor.launch.mpi.foreign_options import with_foreign
from rankdoctor.model.launcher_env import MpiLauncherInfo
from rankdoctor.text.words import Argv, frozen

_KINDS = (
    MpiLauncherInfo("openmpi4"),
    MpiLauncherInfo("openmpi5"),
    MpiLauncherInfo("mpich"),
    MpiLauncherInfo("intelmpi"),
)
_SIGNS = {"openmpi": r"OMPI_MCA_|open-?mpi|hpcx", "mpich": r"^HYDRA_|mpich", "intelmpi": r"^I_MPI_|/intel/"}


def likeliest(words: Argv, env: Mapping[str, str]) -> tuple[MpiLauncherInfo, bool]:
    """The kind, and whether the line's options, its path or its variables rule the other family out."""
    fitting = _fitting(tuple(frozen(words[1:])))
    shown = "\n".join([words[0], *env])
    signed = [each for each in fitting if re.search(_SIGNS[each.kind.rstrip("45")], shown, re.M)]
    kinds = signed or fitting
    return kinds[0], len({each.kind.startswith("openmpi") for each in kinds}) == 1


@lru_cache(maxsize=16)
def _fitting(arguments: tuple[str, ...]) -> list[MpiLauncherInfo]:
    strange = {each: _strange(each, list(arguments)) for each in _KINDS}
    return [each for each in _KINDS if strange[each] == min(strange.values())]


def _strange(launcher: MpiLauncherInfo, words: Argv) -> int:
    """How many of the options it does not have."""
    try:
        return len(with_foreign(launcher.kind).read(words).unknown)
    except UsageError:
        return len(words)
