"""The names of Slurm's environment variables, and the options that some of them depend on."""

from functools import cache

from msgspec import Struct

from rankdoctor.data import load


class Conditional(Struct, frozen=True, forbid_unknown_fields=True):
    set_by: tuple[str, ...]
    not_by: tuple[str, ...]


class SlurmVariables(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    names: str
    """They are separated by white space."""
    meant: dict[str, str]
    conditional: dict[str, Conditional]


@cache
def slurm_variables() -> SlurmVariables:
    return load("slurm_variables", SlurmVariables)
