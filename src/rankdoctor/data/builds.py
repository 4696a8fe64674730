"""The names by which a build's CUDA, MPI and CPU are recognised."""

from functools import cache

from msgspec import Struct

from rankdoctor.data import load


class BuildNames(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    cuda_stems: tuple[str, ...]
    mpi_shims: tuple[str, ...]
    cpu_hint: str
    cpu_aliases: dict[str, str]


@cache
def build_names() -> BuildNames:
    return load("builds", BuildNames)
