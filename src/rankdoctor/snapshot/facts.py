"""Summarises a host's software as a table of short texts, by which hosts and runs are compared."""

import re
from collections.abc import Iterator
from posixpath import basename
from typing import NamedTuple

from rankdoctor.analysis.gpu.job import dotted
from rankdoctor.data.variables import is_allowed, is_compared
from rankdoctor.model.cuda import Driver
from rankdoctor.model.installed import FileBuild, Installed
from rankdoctor.model.inventory import alike
from rankdoctor.model.launcher_env import UNKNOWN
from rankdoctor.model.loads import Library
from rankdoctor.model.nccl import NcclSetup
from rankdoctor.model.questions import Facts
from rankdoctor.model.report import Kind
from rankdoctor.model.views import HostView
from rankdoctor.snapshot.model import StoredGroup

_DRIVER = ("NVIDIA kernel module", "CUDA driver library")
_NOT_OF_THE_HOST = re.compile(r"[A-Z]+_|`python3`")
"""The inventory's variables, and a Python that the job need not use."""
_COMPONENTS = {
    "CUDA runtime": r"libcudart[.-]",
    "cuDNN": r"libcudnn(-\w+)?\.so",
    "NCCL": r"libnccl(-[\da-f]{8})?\.so",
    "HIP runtime": r"libamdhip64[.-]",
    "RCCL": r"librccl\.so",
    "hwloc": r"libhwloc[.-]",
    "libfabric": r"libfabric[.-]",
}
_TEMPORARY = re.compile(
    r"(?<![\w.-])((?:/var)?/tmp|/dev/shm|/run/user)/(?:tmp[\w.-]{6,}|[^/:]*\d{3}[^/:]*|[^/:]+\.\w{6}\b)"
)
_NOTHING_INSTALLED = Installed()
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")


class Value(NamedTuple):
    shown: str
    normalized: str
    """The value without what changes from run to run, such as the job id and the host name."""
    build: str = ""
    """A file's build id and size. It is compared only if both sides have it."""


def are_equal(what: str, one: Value | None, other: Value | None) -> bool:
    if one is None or other is None:
        return one is other
    return alike(what, one.normalized, other.normalized) and (
        one.build == other.build or "" in (one.build, other.build)
    )


Table = dict[Kind, dict[str, Value]]
"""A kind that could not be read is left out."""


class Tabulator:
    """Builds the tables of one group. Equal facts are one object in a snapshot, and are processed once."""

    def __init__(self, group: StoredGroup) -> None:
        self._group = group
        self._parts: dict[tuple[int, ...], Table] = {}

    def tables(self) -> dict[str, Table]:
        """Return each host's table. If a host has several views, the first one is used."""
        firsts: dict[str, HostView] = {}
        for view in self._group.probe_result.views:
            firsts.setdefault(view.host, view)
        return {host: self._table(view) for host, view in firsts.items()}

    def _table(self, view: HostView) -> Table:
        facts, answers = view.facts, list(view.answers.values())
        installed = next((each for each in answers if isinstance(each, Installed)), None)
        driver = next((each for each in answers if isinstance(each, Driver) and each.result is not None), None)
        nccl = next((each for each in answers if isinstance(each, NcclSetup) and each.nccl), None)
        known = installed or _NOTHING_INSTALLED
        key = tuple(
            map(id, (facts.loads, facts.python, facts.program, known.files, known.packages, known.host, driver, nccl))
        )
        if key not in self._parts:
            table: Table = {
                "version": _plain(_versions(facts, known, driver, nccl)),
                "program": _programs(self._group, facts, known),
            }
            if facts.loads:
                table["library"] = {each.name: _file(each.path, known) for each in libraries_of(facts)}
            if installed:
                table["package"] = _packages(facts, known)
                table["driver"] = _plain({name: known.host[name] for name in _DRIVER if name in known.host})
                others = {n: v for n, v in known.host.items() if n not in _DRIVER and not _NOT_OF_THE_HOST.match(n)}
                table["host"] = _plain(others)
                if libcuda := facts.cuda_paths.get("libcuda.so.1"):
                    table["driver"]["libcuda.so.1"] = _file(libcuda, known)
            self._parts[key] = table
        return self._parts[key] | {"variable": dict(_variables(view))}


def libraries_of(facts: Facts) -> list[Library]:
    """Return the loaded libraries by their file names, in load order."""
    named = (
        Library(basename(e.name), e.path, e.via, e.soname, e.needed_by) for load in facts.loads for e in load.libraries
    )
    program = facts.program and (facts.program.interpreter or facts.program)
    own = (program.path, program.real_path) if program else ()
    return [each for each in named if each.path not in own]


def _plain(texts: dict[str, str]) -> dict[str, Value]:
    return {name: Value(text, text) for name, text in texts.items()}


def without_temporary_names(text: str) -> str:
    """Replace the names of temporary directories with `*`."""
    return _TEMPORARY.sub(r"\1/*", text)


def _file(path: str, installed: Installed) -> Value:
    if (file := installed.files.get(path)) is None:
        return Value(path, without_temporary_names(path))
    target = basename(file.real_path) if basename(file.real_path) != basename(path) else ""
    details = ", ".join(filter(None, [target, f"build {file.build[:8]}", f"{file.size} bytes"]))
    return Value(f"{path} ({details})", without_temporary_names(path), f"{file.build} {file.size}")


def _programs(group: StoredGroup, facts: Facts, installed: Installed) -> dict[str, Value]:
    files = {"program": facts.program and facts.program.path, "script": facts.python and facts.python.script}
    table = {name: _file(path, installed) for name, path in files.items() if path and path != "-c"}
    return table | _plain({"launcher": " > ".join(group.launchers)} if group.launchers else {})


def _packages(facts: Facts, installed: Installed) -> dict[str, Value]:
    versions = (facts.python.versions if facts.python else {}).items()
    pins = [*(f"{name}=={version}" for name, version in versions), *installed.packages]
    return {pin.partition("==")[0]: Value(pin, pin) for pin in pins}


def _variables(view: HostView) -> Iterator[tuple[str, Value]]:
    reads = {read.name for read in view.facts.python.reads} if view.facts.python else set()
    job = next(filter(None, map(view.env.get, _JOB_IDS)), None)
    transient = re.compile(
        "|".join(rf"(?<![^\W_]){re.escape(each)}(?![^\W_])" for each in filter(None, [job, view.host]))
    )
    for name, value in (view.env_of(view.ranks[0]) if view.ranks else view.env).items():
        if is_compared(name) or (name in reads and not is_allowed(name) and not name.endswith("_PORT")):
            if name.endswith("_VISIBLE_DEVICES") and job:
                # A scheduler assigns whichever GPUs are free.
                normalized = str(value.count(",") + bool(value))
            else:
                normalized = without_temporary_names(
                    ":".join(transient.sub("*", e) if "/" in e or e == view.host else e for e in value.split(":"))
                )
            yield name, Value(value.replace(UNKNOWN, "..."), normalized)


def _versions(facts: Facts, installed: Installed, driver: Driver | None, nccl: NcclSetup | None) -> dict[str, str]:
    """Return the versions that a bug report needs, read from the files that the job would load."""
    loaded = [each.path for each in libraries_of(facts)]

    def first(pattern: str, paths: list[str]) -> tuple[str, FileBuild] | None:
        matching = (path for path in paths if re.match(pattern, basename(path)))
        return next(((path, installed.files.get(path) or FileBuild(path, 0, "")) for path in matching), None)

    versions = {}
    if (python := facts.python) and python.version:
        versions["Python"] = f"{dotted(python.version[:3])} in {python.prefix}"
        versions |= {
            name: version if name in python.packages else f"{version} (not imported)"
            for name, version in python.versions.items()
        }
    if (built := first(r"libtorch_cuda\.so|libtensorflow_framework", loaded)) and built[1].version:
        versions["built for CUDA"] = built[1].version
    release = (driver and driver.module) or installed.host.get(_DRIVER[0]) or installed.host.get(_DRIVER[1])
    supports = f", up to CUDA {dotted(driver.cuda)}" if driver and driver.cuda else ""
    if release or supports:
        versions["NVIDIA driver"] = (release or "release unknown") + supports
    if facts.mpi:
        versions["MPI"] = f"{facts.mpi.vendor} {facts.mpi.version} at {facts.mpi.path}"
    for name, pattern in _COMPONENTS.items():
        found = first(pattern, loaded)
        late = (
            first(pattern, list(installed.late.values()))
            if facts.mpi or versions.keys() & {"NCCL", "RCCL"} or built
            else None
        )
        if chosen := found or late:
            version = chosen[1].version or basename(chosen[1].real_path)
            versions[name] = f"{version} at {chosen[0]}"
            if not found:
                versions[name] += " (first on the path; not seen to load)"
    if nccl and nccl.nccl:
        versions["RCCL" if nccl.nccl.rccl else "NCCL"] = f"{dotted(nccl.nccl.version)} at {nccl.nccl.path}"
    if (pal := first("libopen-pal", loaded)) and pal[1].version:
        versions["hwloc"] = f"{pal[1].version}, built into {pal[0]}"
    return versions
