"""What a job runs on, for snapshots and shared reports. No rule asks for it."""

from msgspec import Struct, field

from rankdoctor.model.questions import Question
from rankdoctor.model.views import ProbeResult

MAX_FILES = 600
"""Whose builds are read, in one group of ranks."""


class FileBuild(Struct, frozen=True):
    real_path: str
    size: int
    build: str
    """Its GNU build id, or else a checksum."""
    version: str = ""
    """For the libraries that maintainers ask about. For a framework's: the CUDA that it was built for."""


class Installed(Struct, frozen=True):
    files: dict[str, FileBuild] = {}
    late: dict[str, str] = {}
    """For libraries that plugins open: the first copy on the loader's path."""
    packages: tuple[str, ...] = ()
    """Each as `name==version`."""
    host: dict[str, str] = {}
    """The answer to `Inventory`."""


class Describe(Question[Installed], frozen=True, cache_hash=True):
    by = "installed:describe"
    answer = Installed
    about = "the builds and versions of what the job loads"

    paths: tuple[str, ...]
    """Of every host's files. A host answers for those that it has."""
    directories: tuple[str, ...] = field(name="folders")
    """Those that hold Python packages."""


def description_of(probe_result: ProbeResult) -> Describe:
    """The one Question that serves all of a group's hosts."""
    paths: dict[str | None, None] = {}
    directories: dict[str, None] = {}
    for facts in (view.facts for view in probe_result.views):
        paths |= dict.fromkeys([facts.program.path if facts.program else None])
        paths |= dict.fromkeys([facts.python.script if facts.python else None])
        paths |= dict.fromkeys(facts.cuda_paths.values())
        paths |= dict.fromkeys(each.path for load in facts.loads for each in load.libraries)
        if python := facts.python:
            own = f"{python.prefix}/lib/python{'.'.join(map(str, python.version[:2]))}/site-packages"
            directories |= dict.fromkeys([*python.packages.values(), own])
    return Describe(tuple(filter(None, paths))[:MAX_FILES], tuple(directories)[:MAX_FILES])
