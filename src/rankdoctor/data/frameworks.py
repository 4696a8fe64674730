"""The schema of `frameworks.toml`: what frameworks load, and what well-known calls do to a job."""

from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from rankdoctor.data import load

Source = Annotated[str, Meta(min_length=1)]
Words = Annotated[list[str], Meta(min_length=1)]


class Record(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Paths are patterns, relative to the directory that holds the framework's package."""


class Step(Record):
    kind: Literal["extension", "file", "search", "mpi"]
    """extension: import the first of `targets` that exists.
    file: open the first that exists, with ctypes.
    search: open the first of these names that loads.
    mpi: open the one that mpi4py chooses, then its module."""
    targets: Words
    when: Literal["distributed", "gpu"] | None = None
    """If set, this is a late load that only a GPU build makes. Other steps are part of the import."""
    is_global: bool = False
    preload: list[str] = []
    """These libraries of wheels, written as `component/name`, are opened by path. Failures are ignored."""
    retry: bool = False
    """Preload after the first attempt, not before, and try again if that attempt lacked one of them."""
    unless_set: str | None = None
    """This variable turns the step off."""
    only_if: tuple[str, str] | None = None
    """The step applies only if this file contains this pattern."""
    variable: str | None = None
    """This variable names a directory to search first."""
    directories: list[str] = []
    openers: list[str] = []
    """The first of these files that exists calls `dlopen`, so its RUNPATH applies."""


class GpuBuild(Record):
    """The ways to recognise a GPU build, in the order in which they are tried."""

    files: list[str]
    setting: str
    """One of `files` may assign the CUDA version to this name."""
    distributions: list[str] = []
    content: str | None = None
    """This text occurs in some file of a package that is too small to be a release."""


class Framework(Record):
    name: str
    modules: Words
    """Importing one of these modules, or any submodule, makes the loads."""
    distributions: Words
    steps: Annotated[list[Step], Meta(min_length=1)]
    source: Source
    unreached: Literal["idle", "named"]
    """This says when to check the framework although no import reaches it.

    idle: the job uses no other framework, or has an import that cannot be followed.
    named: it has such an import, and its code or arguments contain the framework's name.
    """
    imports: list[str] = []
    """The framework imports these modules first."""
    gpu: GpuBuild | None = None


class Names(Record):
    patterns: Words
    source: Source


Group = Literal[
    "sets_variables", "makes_modules", "runs", "decorates", "starts_mpi", "collective_libraries", "driver_libraries"
]


class Table(Record):
    frameworks: list[Framework]
    names: dict[Group, Names]
    stdlib: dict[str, str]


@cache
def table() -> dict[str, Any]:
    """Return the data as the probe takes it, in built-in types and without the sources."""
    data: dict[str, Any] = msgspec.to_builtins(load("frameworks", Table))
    for framework in data["frameworks"]:
        del framework["source"]
    data["names"] = {group: names["patterns"] for group, names in data["names"].items()}
    return data
