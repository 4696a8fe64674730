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
    """extension: import the first of `targets` that exists. file: open the first that exists, with ctypes.
    search: open the first of these names that loads. mpi: mpi4py's choice among them, then its module."""
    targets: Words
    when: Literal["distributed", "gpu"] | None = None
    """A late load, made only by a GPU build. The others are part of the import."""
    is_global: bool = False
    preload: list[str] = []
    """Wheels' libraries, as `component/name`, that are opened by path. Those that fail are passed over."""
    retry: bool = False
    """Preload after the first attempt, not before, and try again if that attempt lacked one of them."""
    unless_set: str | None = None
    """A variable that turns the step off."""
    only_if: tuple[str, str] | None = None
    """A file, and a pattern that it must hold."""
    variable: str | None = None
    """Names a directory to search first."""
    directories: list[str] = []
    openers: list[str] = []
    """The first of these files that exists calls `dlopen`, so its RUNPATH applies."""


class GpuBuild(Record):
    """How to tell a GPU build, in this order."""

    files: list[str]
    setting: str
    """What one of `files` assigns CUDA's version to, if anything."""
    distributions: list[str] = []
    content: str | None = None
    """Text in some file of a package that is too small to be a release."""


class Framework(Record):
    name: str
    modules: Words
    """Importing one of these, or anything below it, makes the loads."""
    distributions: Words
    steps: Annotated[list[Step], Meta(min_length=1)]
    source: Source
    unreached: Literal["idle", "named"]
    """When to check it though no import reaches it. idle: the job uses no other framework, or has an import
    that cannot be followed. named: it has such an import, and its code or arguments hold the name."""
    imports: list[str] = []
    """Modules that it imports first."""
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
    """The data as the probe takes it: builtins, without the sources."""
    data: dict[str, Any] = msgspec.to_builtins(load("frameworks", Table))
    for framework in data["frameworks"]:
        del framework["source"]
    data["names"] = {group: names["patterns"] for group, names in data["names"].items()}
    return data
