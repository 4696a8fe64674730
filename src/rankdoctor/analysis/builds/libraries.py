"""Judges whether another copy of a library fits the MPI and the CUDA of the rest of the process."""

import re
from collections.abc import Iterable, Sequence
from posixpath import basename

from rankdoctor.analysis.builds.choice import (
    Candidate,
    Choice,
    Preference,
    choose,
    in_active_prefix,
    installed_with,
    named_by_user,
)
from rankdoctor.data.builds import build_names
from rankdoctor.engine.context import HostContext
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.model.loads import Fault
from rankdoctor.model.questions import Copy, MpiLibrary

_MPI_SONAME = re.compile(r"libmpi(ch)?\.so\.\d+")
_CUDA_IN_PATH = re.compile(r"(?<![a-z])(?:cuda[-_/]?|cu)(9|1\d)", re.I)


def choose_copy(host: HostContext, copies: Sequence[Copy], asker: str | None) -> tuple[Choice, Copy | None]:
    """Choose among copies of a library that the file `asker` needs. Return the choice, and the copy if one is left."""
    by_path = {copy.path: copy for copy in reversed(copies)}
    candidates = [Candidate(copy.path, copy.build or copy.path, copy.files, _misfit(host, copy)) for copy in copies]
    later = [copy.path for copy in reversed(copies) if copy.on_path]
    python = host.view.facts.python
    preferences = [
        *named_by_user(host, "LD_LIBRARY_PATH", candidates)[:2],
        Preference(
            "the loader's search comes to it next", lambda each: later.index(each.path) + 1 if each.path in later else 0
        ),
        *named_by_user(host, "LD_LIBRARY_PATH", candidates)[2:],
        Preference("it uses the job's own MPI", lambda each: _keeps_mpi(host, by_path[each.path])),
        *(installed_with(host, path) for path in (asker, python and python.executable) if path),
        Preference("it uses the launcher's MPI", lambda each: _likeness_to_launcher(host, by_path[each.path])),
        in_active_prefix(host),
        Preference("its directory is named for the job's CUDA", lambda each: _cuda_in_name(host, by_path[each.path])),
        Preference("its directory is named for the job's MPI", lambda each: _mpi_in_name(host, each.path)),
    ]
    choice = choose(host, candidates, preferences)
    return choice, by_path[choice.chosen.path] if choice.chosen else None


def clash(mpis: Sequence[MpiLibrary], names: Iterable[str]) -> bool:
    """Tell whether these MPI libraries cannot share a process that also has libraries of these names."""
    if len({each.family for each in mpis}) < 2:
        return False
    return not any(basename(name).startswith(build_names().mpi_shims) for name in names)


def described(mpi: MpiLibrary) -> str:
    return f"{mpi.vendor} {mpi.version}".strip()


def obstacle(fault: Fault) -> str:
    """Say what stops a copy from loading, as the end of a sentence that begins with its path."""
    if fault.kind == "missing":
        return f"needs `{fault.name}`"
    if fault.kind == "isa":
        return f"needs an {fault.detail} CPU, which this host does not have"
    if fault.kind == "unusable":
        return f"does not load: {fault.detail}"
    return f"fails for want of `{fault.detail}`"


def _misfit(host: HostContext, copy: Copy) -> str:
    if copy.then and copy.then.kind == "isa":
        return obstacle(copy.then)
    rest = _rest_of_process(host, copy)
    if clash(copy.mpis, [*rest, *copy.needs]):
        own = [each for each in host.view.facts.mpis if basename(each.path) in rest] or copy.mpis
        # Where the job has two already, a copy of an unrelated library is not to blame.
        other = next((each for each in copy.mpis if each.family not in {mpi.family for mpi in own}), None)
        if other:
            return f"brings {described(other)} into a process that uses {described(own[0])}"
        if not clash(host.view.facts.mpis, rest):
            return f"puts {described(copy.mpis[0])} and {described(copy.mpis[-1])} into one process"
    ours, theirs = _cuda_majors([*rest, basename(copy.path)]), _cuda_majors(copy.needs)
    if ours and theirs - ours:
        return f"is built for CUDA {min(theirs - ours)}, and the rest of the process for CUDA {max(ours)}"
    return ""


def _rest_of_process(host: HostContext, copy: Copy) -> set[str]:
    """Return the names of what the job loads or asks for, apart from the file that the copy replaces and its needs."""
    loads = [load for load in host.view.facts.loads if load.when != "unreached"]
    gone, names = {copy.replaces} - {None}, set()
    for library in (each for load in loads for each in load.libraries):
        if library.path in gone or library.needed_by in gone:
            gone.add(library.path)
        else:
            names |= {basename(library.name), basename(library.path)}
    missing = (fault for load in loads for fault in load.faults if fault.kind == "missing")
    return names | {basename(fault.name) for fault in missing if gone.isdisjoint(fault.chain)}


def _cuda_majors(names: Iterable[str]) -> set[int]:
    # auditwheel puts a hash behind the stem of a library that it bundles.
    parts = (re.match(r"lib(\w+)(?:-\w+)?\.so\.(\d+)", name) for name in names)
    return {int(found[2]) for found in parts if found and found[1] in build_names().cuda_stems}


def _cuda_in_name(host: HostContext, copy: Copy) -> int:
    ours, named = _cuda_majors(_rest_of_process(host, copy)), {int(each) for each in _CUDA_IN_PATH.findall(copy.path)}
    return bool(ours & named)


def _keeps_mpi(host: HostContext, copy: Copy) -> bool:
    """Tell whether the copy asks for no other MPI than the job's, and its directory shadows none."""
    rest = _rest_of_process(host, copy)
    own = {described(each) for each in host.view.facts.mpis if basename(each.path) in rest}
    wanted, asked = (set(filter(_MPI_SONAME.fullmatch, names)) for names in (rest, copy.needs))
    return (not wanted or asked <= wanted) and (not own or set(map(described, copy.mpis)) <= own)


def _likeness_to_launcher(host: HostContext, copy: Copy) -> int:
    launcher = host.group.numbering
    if not isinstance(launcher, MpiLauncher) or not copy.mpis:
        return 1
    mpi, mpirun = copy.mpis[0], launcher.launcher_env.executable
    if mpi.family != launcher.family:
        return 0
    if mpirun.mpi_launcher is None or not mpi.version or mpirun.mpi_launcher.version != mpi.version:
        return 1
    return 3 if installed_with(host, mpirun.real_path or "").score(Candidate(mpi.path, "")) else 2


def _mpi_in_name(host: HostContext, path: str) -> bool:
    mpi = host.view.facts.mpi
    return bool(mpi and mpi.version and re.search(rf"mpi(ch)?[-_/]?{re.escape(mpi.version)}(?!\d)", path, re.I))
