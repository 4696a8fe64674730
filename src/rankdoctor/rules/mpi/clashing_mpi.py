"""One process loads two MPI implementations, such as Open MPI and MPICH.

You will have seen a crash in the first MPI call that a library makes, or one of:

    Signal: Segmentation fault (11) ... PMPI_Comm_size
    Attempting to use an MPI routine before initializing MPICH

A library was built with a different MPI than the program. Both MPIs define the same functions, but their handles have
different types. The library's calls therefore reach an MPI that cannot read their arguments, or one that was never
initialised.

    LD_LIBRARY_PATH=/apps/hdf5-mpich/lib mpirun ./solver      # before
    LD_LIBRARY_PATH=/apps/hdf5-openmpi/lib mpirun ./solver    # after

MPICH, Intel MPI, MVAPICH and Cray MPICH share one ABI, so a mix of them is not reported. Neither is a process with a
translation layer such as MPItrampoline or Wi4MPI. The finding is only a warning if the job may not load the second MPI,
or if it is neither seen to initialise MPI nor started by an MPI launcher.
"""

from collections.abc import Iterator
from posixpath import basename

from rankdoctor.analysis.builds.libraries import choose_copy, describe_mpi, mpis_conflict
from rankdoctor.analysis.fixes import fix_library_search
from rankdoctor.analysis.libraries.faults import severity_of
from rankdoctor.analysis.mpi.compatibility import initialises_mpi
from rankdoctor.analysis.variables.forwarding import shell_entries
from rankdoctor.engine.context import HostContext, JobContext, Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.launch.mpi.base import MpiLauncher
from rankdoctor.model.loads import Library, Load
from rankdoctor.model.questions import MpiLibrary, Replacements, Startup
from rankdoctor.model.report import Evidence, Fix

STAGE = Stage.LOAD
READS = "both"
EXPLAINS = ("foreign-launcher", "failed-all-reduce")

_Loaded = dict[str, tuple[Load, Library]]


def judge(context: JobContext) -> Iterator[Outcome]:
    for host in context.hosts:
        facts = host.view.facts
        if len(facts.mpis) < 2:
            continue
        loads = [load for load in reversed(facts.loads) if load.when != "unreached"]
        loaded = {library.path: (load, library) for load in loads for library in load.libraries}
        if mpis_conflict(facts.mpis, loaded):
            yield from _judge(host, loaded)


def _judge(host: HostContext, loaded: _Loaded) -> Iterator[Outcome]:
    own = max(host.view.facts.mpis, key=lambda mpi: _ownership_score(host, loaded, mpi))
    other = next(each for each in host.view.facts.mpis if each.family != own.family)
    chain = _dependency_chain(loaded, other)
    # An image is not searched for other builds, since a job file's fix cannot be tried.
    search = Replacements(shell_entries(host, "LD_LIBRARY_PATH"), chain)
    if chain and not host.context.model and (asks := host.pending(search, Startup())):
        yield from asks
        return
    answer = host.view.answer(search)
    copies = [each for each in answer.parents if each.mpis or not each.tried] if answer else []
    choice, copy = choose_copy(host, copies, loaded[chain[0]][1].needed_by if chain else None)
    fixes = fix_library_search(host, copy.cure) if copy and copy.cure else []
    if len(choice.remaining) > 1:
        fixes += choice.advice("put its directory first in LD_LIBRARY_PATH")
    culprit = basename(chain[0] if chain else loaded[other.path][1].needed_by or other.path)
    if loaded[other.path][1].via == "preload":
        fixes.append(Fix(f"remove `{other.path}` from LD_PRELOAD"))
    else:
        fixes.append(Fix(f"use a build of `{culprit}` for {own.vendor}, or build the whole job with one MPI"))
    uses_mpi = initialises_mpi(host) or isinstance(host.group.numbering, MpiLauncher)
    certain = all(severity_of(host, loaded[each.path][0]) == "error" for each in (own, other))
    finding = build_finding(
        "mpi",
        "error" if uses_mpi and certain else "warning",
        f"one process loads both {describe_mpi(own)} and {describe_mpi(other)}",
        [_describe_origin(host, loaded, own), _describe_origin(host, loaded, other), *choice.evidence(host)],
        fixes,
        confidence="confirmed" if certain else "likely",
        subject=culprit,
    )
    yield host.report_missing(host.report(finding), "variable", "LD_LIBRARY_PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")


def _ownership_score(host: HostContext, loaded: _Loaded, mpi: MpiLibrary) -> tuple[bool, bool]:
    """Score how likely an MPI is to be the job's own: the program or mpi4py needs it, or the launcher belongs to it."""
    load, library = loaded[mpi.path]
    direct = not _dependency_chain(loaded, mpi) if load.kind == "program" else load.target.startswith("mpi4py")
    launcher = host.group.numbering
    return direct and library.via != "preload", isinstance(launcher, MpiLauncher) and launcher.family == mpi.family


def _dependency_chain(loaded: _Loaded, mpi: MpiLibrary) -> tuple[str, ...]:
    """Return the libraries that bring an MPI into the process, outermost first, without the MPI's own libraries."""
    chain: list[str] = []
    load, library = loaded[mpi.path]
    while library.needed_by in loaded and library.needed_by not in chain and loaded[library.needed_by][0] is load:
        library = loaded[library.needed_by][1]
        chain.insert(0, library.path)
    return tuple(path for path in chain if not basename(path).startswith(("libmpi", "_ctypes.")))


def _describe_origin(host: HostContext, loaded: _Loaded, mpi: MpiLibrary) -> Evidence:
    load, library = loaded[mpi.path]
    chain = _dependency_chain(loaded, mpi)
    how = "preloaded" if library.via == "preload" else f"needed by `{chain[-1] if chain else load.target}`"
    return host.evidence(f"`{mpi.path}` is {describe_mpi(mpi)}, and is {how}", load.place)
