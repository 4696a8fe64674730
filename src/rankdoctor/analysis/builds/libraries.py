"""Judges whether another copy of a library fits the MPI and the CUDA of the rest of the process."""

import re
from collections.abc import Iterable, Sequence
from posixpath import basename

from rankdoctor.analysis.builds.choice import (
    BuildCandidate,
    Choice,
    Preference,
    choose_build,
    prefer_active_prefix,
    prefer_installed_with,
    prefer_users_search_path,
)
from rankdoctor.analysis.modules import prefer_loaded_modules
from rankdoctor.data.builds import build_names
from rankdoctor.engine.context import HostContext
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.model.loads import Fault
from rankdoctor.model.questions import Copy, MpiLibrary

_MPI_SONAME = re.compile(r"libmpi(ch)?\.so\.\d+")
_CUDA_IN_PATH = re.compile(r"(?<![a-z])(?:cuda[-_/]?|cu)(9|1\d)", re.I)


def choose_copy(host: HostContext, copies: Sequence[Copy], needed_by: str | None) -> tuple[Choice, Copy | None]:
    """Choose among copies of a library that `needed_by` needs. Return the choice and the chosen copy, if any."""
    by_path = {copy.path: copy for copy in reversed(copies)}
    candidates = [
        BuildCandidate(copy.path, copy.build or copy.path, copy.files, _rejection(host, copy)) for copy in copies
    ]
    later_on_path = [copy.path for copy in reversed(copies) if copy.on_path]
    python = host.view.facts.python
    preferences = [
        *prefer_users_search_path(host, "LD_LIBRARY_PATH", candidates)[:2],
        Preference(
            "the loader's search reaches it next",
            lambda each: later_on_path.index(each.path) + 1 if each.path in later_on_path else 0,
        ),
        *prefer_users_search_path(host, "LD_LIBRARY_PATH", candidates)[2:],
        Preference("it uses the job's own MPI", lambda each: _keeps_jobs_mpi(host, by_path[each.path])),
        prefer_loaded_modules(host),
        *(prefer_installed_with(host, path) for path in (needed_by, python and python.executable) if path),
        Preference("it uses the launcher's MPI", lambda each: _launcher_match_score(host, by_path[each.path])),
        prefer_active_prefix(host),
        Preference(
            "its directory is named for the job's CUDA", lambda each: _is_named_for_jobs_cuda(host, by_path[each.path])
        ),
        Preference("its directory is named for the job's MPI", lambda each: _is_named_for_jobs_mpi(host, each.path)),
    ]
    choice = choose_build(host, candidates, preferences)
    return choice, by_path[choice.chosen.path] if choice.chosen else None


def mpis_conflict(mpis: Sequence[MpiLibrary], names: Iterable[str]) -> bool:
    """Return whether these MPI libraries conflict in one process. They do not if `names` has a shim between them."""
    if len({each.family for each in mpis}) < 2:
        return False
    return not any(basename(name).startswith(build_names().mpi_shims) for name in names)


def describe_mpi(mpi: MpiLibrary) -> str:
    """Return the library's vendor and version, as in `Open MPI 4.1.6`."""
    return f"{mpi.vendor} {mpi.version}".strip()


def describe_load_failure(fault: Fault) -> str:
    """Say what stops a copy from loading, as the end of a sentence that begins with its path."""
    if fault.kind == "missing":
        return f"needs `{fault.name}`"
    if fault.kind == "isa":
        return f"needs an {fault.detail} CPU, which this host does not have"
    if fault.kind == "unusable":
        return f"does not load: {fault.detail}"
    return f"fails because it cannot find `{fault.detail}`"


def _rejection(host: HostContext, copy: Copy) -> str:
    """Return why the copy does not fit the host or the rest of the process, or "" if it fits."""
    if copy.then and copy.then.kind == "isa":
        return describe_load_failure(copy.then)
    rest = _other_library_names(host, copy)
    if mpis_conflict(copy.mpis, [*rest, *copy.needs]):
        own = [each for each in host.view.facts.mpis if basename(each.path) in rest] or copy.mpis
        # If the job already loads two MPIs, a copy of an unrelated library is not to blame.
        other = next((each for each in copy.mpis if each.family not in {mpi.family for mpi in own}), None)
        if other:
            return f"brings {describe_mpi(other)} into a process that uses {describe_mpi(own[0])}"
        if not mpis_conflict(host.view.facts.mpis, rest):
            return f"puts {describe_mpi(copy.mpis[0])} and {describe_mpi(copy.mpis[-1])} into one process"
    process_cuda, copy_cuda = _cuda_majors([*rest, basename(copy.path)]), _cuda_majors(copy.needs)
    if process_cuda and copy_cuda - process_cuda:
        return (
            f"is built for CUDA {min(copy_cuda - process_cuda)}, and the rest "
            f"of the process for CUDA {max(process_cuda)}"
        )
    return ""


def _other_library_names(host: HostContext, copy: Copy) -> set[str]:
    """Return the names of the libraries that the job loads or needs, without the replaced file and its dependencies."""
    loads = [load for load in host.view.facts.loads if load.when != "unreached"]
    replaced, names = {copy.replaces} - {None}, set()
    for library in (each for load in loads for each in load.libraries):
        if library.path in replaced or library.needed_by in replaced:
            replaced.add(library.path)
        else:
            names |= {basename(library.name), basename(library.path)}
    missing = (fault for load in loads for fault in load.faults if fault.kind == "missing")
    return names | {basename(fault.name) for fault in missing if replaced.isdisjoint(fault.chain)}


def _cuda_majors(names: Iterable[str]) -> set[int]:
    """Return the CUDA major versions that these library names show."""
    # auditwheel appends a hash to the stem of each library that it bundles.
    parts = (re.match(r"lib(\w+)(?:-\w+)?\.so\.(\d+)", name) for name in names)
    return {int(found[2]) for found in parts if found and found[1] in build_names().cuda_stems}


def _is_named_for_jobs_cuda(host: HostContext, copy: Copy) -> int:
    process_cuda = _cuda_majors(_other_library_names(host, copy))
    named = {int(each) for each in _CUDA_IN_PATH.findall(copy.path)}
    return bool(process_cuda & named)


def _keeps_jobs_mpi(host: HostContext, copy: Copy) -> bool:
    """Return whether the copy needs only the job's MPI, and its directory does not shadow that MPI."""
    rest = _other_library_names(host, copy)
    own = {describe_mpi(each) for each in host.view.facts.mpis if basename(each.path) in rest}
    job_needs, copy_needs = (set(filter(_MPI_SONAME.fullmatch, names)) for names in (rest, copy.needs))
    return (not job_needs or copy_needs <= job_needs) and (not own or set(map(describe_mpi, copy.mpis)) <= own)


def _launcher_match_score(host: HostContext, copy: Copy) -> int:
    """Score the copy's MPI against the launcher's.

    The score is 0 for another family, 1 for the same family or no evidence, 2 for the same version, and 3 for the same
    installation.
    """
    launcher = host.group.numbering
    if not isinstance(launcher, MpiLauncher) or not copy.mpis:
        return 1
    mpi, mpirun = copy.mpis[0], launcher.launcher_env.executable
    if mpi.family != launcher.family:
        return 0
    if mpirun.mpi_launcher is None or not mpi.version or mpirun.mpi_launcher.version != mpi.version:
        return 1
    return 3 if prefer_installed_with(host, mpirun.real_path or "").score(BuildCandidate(mpi.path, "")) else 2


def _is_named_for_jobs_mpi(host: HostContext, path: str) -> bool:
    mpi = host.view.facts.mpi
    return bool(mpi and mpi.version and re.search(rf"mpi(ch)?[-_/]?{re.escape(mpi.version)}(?!\d)", path, re.I))
