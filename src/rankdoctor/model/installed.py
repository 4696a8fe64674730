"""The builds and versions that a job runs on, for snapshots and shared reports. No rule asks for them."""

from msgspec import Struct, field

from rankdoctor.model.questions import Question
from rankdoctor.model.views import ProbeResult

MAX_FILES = 600
"""The builds of at most this many files are read for one group of ranks."""


class FileBuild(Struct, frozen=True):
    real_path: str
    size: int
    build: str
    """This is the file's GNU build id, or else a checksum."""
    version: str = ""
    """Only the libraries that maintainers ask about have one.

    For a framework's, it is the CUDA version that it was built for.
    """


class Installed(Struct, frozen=True):
    files: dict[str, FileBuild] = {}
    late: dict[str, str] = {}
    """This maps each library that plugins open to the first copy on the loader's path."""
    packages: tuple[str, ...] = ()
    """Each package is written as `name==version`."""
    host: dict[str, str] = {}
    """This is the answer to `Inventory`."""


class Describe(Question[Installed], frozen=True, cache_hash=True):
    by = "installed:describe"
    answer = Installed
    about = "the builds and versions of what the job loads"

    paths: tuple[str, ...]
    """These are the files of all hosts. Each host answers for those that it has."""
    directories: tuple[str, ...] = field(name="folders")
    """These directories hold Python packages."""


def description_of(probe_result: ProbeResult) -> Describe:
    """Build one question that serves all of a group's hosts."""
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
