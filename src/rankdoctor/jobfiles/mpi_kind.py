"""Infers which MPI's launcher a line uses, when no image shows it."""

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


def likeliest_launcher(words: Argv, env: Mapping[str, str]) -> tuple[MpiLauncherInfo, bool]:
    """Return the likeliest launcher, and whether the options, path or variables rule out the other family."""
    candidates = _best_fits(tuple(frozen(words[1:])))
    evidence = "\n".join([words[0], *env])
    indicated = [each for each in candidates if re.search(_SIGNS[each.kind.rstrip("45")], evidence, re.M)]
    kinds = indicated or candidates
    return kinds[0], len({each.kind.startswith("openmpi") for each in kinds}) == 1


@lru_cache(maxsize=16)
def _best_fits(arguments: tuple[str, ...]) -> list[MpiLauncherInfo]:
    """Return the launchers that recognise the most of these options."""
    unknown = {each: _count_unknown_options(each, list(arguments)) for each in _KINDS}
    return [each for each in _KINDS if unknown[each] == min(unknown.values())]


def _count_unknown_options(launcher: MpiLauncherInfo, words: Argv) -> int:
    """Count the options that the launcher does not recognise."""
    try:
        return len(with_foreign(launcher.kind).read(words).unknown)
    except UsageError:
        return len(words)
