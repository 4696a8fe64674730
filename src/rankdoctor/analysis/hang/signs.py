"""Singles out a rank by indirect signs in /proc, where there are no stacks and nothing else has named one.

Each sign has to fit every rank of the job, and the ranks that it names have to be a minority.
"""

import re
from typing import Literal

from msgspec.structs import replace

from rankdoctor.analysis.hang.causes import blame, numbers_of, weigh
from rankdoctor.analysis.hang.conditions import TIMEOUT_SECONDS, count_transferred_bytes, share_in_state
from rankdoctor.analysis.hang.diagnosis import Cause
from rankdoctor.analysis.hang.holdups import describe_stuck
from rankdoctor.analysis.hang.launch import Launch
from rankdoctor.analysis.hang.ranks import RankView
from rankdoctor.analysis.hang.wording import say

Spin = Literal["polls", "polls-at-times", "computes", "finalizes"]

_GPU_LIBRARY = re.compile(r"/(libcuda\.so|libamdhip64\.|libze_loader\.)[^/]*$")
_LEAST_CPU_SECONDS = 0.2
"""The kernel accounts for time in ticks of up to 10 ms, so a share of less than this means little."""
_LEAST_SYSTEM_SECONDS = 0.06
_POLLING_SHARE, _PARTLY_POLLING_SHARE, _COMPUTING_SHARE = 0.25, 0.06, 0.01
"""Of a rank's CPU time, in the kernel. Over TCP, waiting ranks of MPICH spend a third there, and Open MPI's two."""
_MOST_PAGE_FAULTS = 10
_FINALIZE_WAKEUPS = 1000
"""In a second. Open MPI's MPI_Finalize waits for the other ranks in sleeps of 100 microseconds."""
_MOST_CONNECTIONS = 8
"""The probe lists no more of a process's connections."""


def find_odd_ranks(launch: Launch) -> list[Cause]:
    """Return the one cause that /proc suggests, or none."""
    if launch.absent or len(launch.views) < 3 or any(view.samples or not view.main for view in launch.views):
        return []
    cause = _find_late_joiners(launch) or _compare_spinners(launch)
    return [cause] if cause else []


def _compare_spinners(launch: Launch) -> Cause | None:
    """Compare MPI ranks that all keep a CPU busy. This is never an error, since they may be passing messages."""
    libraries = launch.sample.libraries
    uses_gpu = [any(map(_GPU_LIBRARY.search, paths)) for paths in libraries]
    uses_open_mpi = [any("/libopen-pal." in path for path in paths) for paths in libraries]
    spins: dict[RankView, Spin] = {}
    for view in launch.views:
        index = view.process.libraries
        # A rank that waits for its GPU spins too, with or without the kernel.
        if index is None or not view.may_spin or uses_gpu[index]:
            return None
        if (spin := _classify_spin(view, uses_open_mpi[index])) is None:
            return None
        spins[view] = spin
    return _find_rank_that_never_polls(spins) or _find_early_finalizer(spins)


def _find_rank_that_never_polls(spins: dict[RankView, Spin]) -> Cause | None:
    busy = [view for view, spin in spins.items() if spin == "computes"]
    others = [view for view, spin in spins.items() if spin != "computes"]
    if not busy or len(busy) >= len(others) or "finalizes" in spins.values():
        return None
    if "polls-at-times" in spins.values():
        title = f"{say(numbers_of(busy), 'seems to be slower')} than the other ranks, which wait for part of their time"
        advice = "compare its share of the work, its CPUs and its input with those of the other ranks"
        cause = blame("straggler", busy, title, "possible", advice)
    else:
        title = f"{say(numbers_of(busy), 'is computing')}, while {say(numbers_of(others), 'seems to wait')}"
        advice = "inspect the job again later; if nothing has changed, look for a loop that does not end"
        cause = blame("busy-rank", busy, title, "possible", advice)
    evidence = _describe_spin(busy, "computes"), _describe_spin(others, "polls")
    return replace(cause, severity="warning", evidence=evidence)


def _find_early_finalizer(spins: dict[RankView, Spin]) -> Cause | None:
    """Find the few ranks that have left the others waiting, or the one that waits for ranks that have all left."""
    if set(spins.values()) != {"polls", "finalizes"} or any(count_transferred_bytes(view.process) for view in spins):
        return None
    polling = [view for view, spin in spins.items() if spin == "polls"]
    finalizing = [view for view, spin in spins.items() if spin == "finalizes"]
    waits = say(numbers_of(polling), "seems to wait for messages")
    has_left = say(numbers_of(finalizing), "seems to be in `MPI_Finalize`")
    if len(finalizing) < len(polling):
        advice = "look at the end of this rank's output; a rank that gives up must call `MPI_Abort`"
        cause = blame("collective-mismatch", finalizing, f"{has_left}, while {waits}", "possible", advice)
    elif len(polling) == 1:
        advice = "look for an MPI call that only this rank makes"
        cause = blame("collective-mismatch", polling, f"{waits}, while {has_left}", "possible", advice)
    else:
        return None
    evidence = _describe_spin(finalizing, "finalizes"), _describe_spin(polling, "polls")
    return replace(cause, severity="warning", evidence=evidence)


def _classify_spin(view: RankView, uses_open_mpi: bool) -> Spin | None:
    """Tell how a rank keeps its CPU busy.

    An MPI that waits asks the kernel about its sockets again and again, and a rank that computes does not enter the
    kernel but for page faults and files. An MPI that polls only shared memory or an adapter looks as if it computes.
    """
    main = view.process.threads[0]
    if view.condition.is_explained or main.system_seconds is None or main.wakeups is None:
        return None
    if main.wakeups >= _FINALIZE_WAKEUPS * view.host.seconds:
        channels = {each.channel for each in main.activity} - {""}
        return "finalizes" if uses_open_mpi and all("nanosleep" in channel for channel in channels) else None
    if share_in_state(main, "R") <= 0.9 or main.cpu_seconds < _LEAST_CPU_SECONDS:
        return None
    share = main.system_seconds / main.cpu_seconds
    if share <= _COMPUTING_SHARE:
        return "computes"
    if share < _PARTLY_POLLING_SHARE or main.system_seconds < _LEAST_SYSTEM_SECONDS:
        return None
    if main.page_faults > _MOST_PAGE_FAULTS:
        return None
    return "polls" if share >= _POLLING_SHARE else "polls-at-times"


def _describe_spin(views: list[RankView], spin: Spin) -> str:
    threads = [view.process.threads[0] for view in views]
    if spin == "finalizes":
        rate = sum(thread.wakeups or 0 for thread in threads) / sum(view.host.seconds for view in views)
        return say(numbers_of(views), f"slept {rate:,.0f} times a second, as Open MPI does in `MPI_Finalize`")
    share = sum(thread.system_seconds or 0 for thread in threads) / sum(thread.cpu_seconds for thread in threads)
    likeness = ", as an MPI does that polls; no stack could be read to confirm it" if spin == "polls" else ""
    return say(numbers_of(views), f"kept a CPU busy, {share:.0%} of the time in the kernel{likeness}")


def _find_late_joiners(launch: Launch) -> Cause | None:
    """Find the blocked ranks that have not connected to torch's store, while the others have and do nothing more."""
    if any(view.condition.state != "blocked" for view in launch.views):
        return None
    port = (launch.sample.environment_of(launch.views[0].process) or {}).get("MASTER_PORT")
    joined, late = [], []
    for view in launch.views:
        connections, wait = view.process.connections, view.condition.wait
        if any(each.state == "established" and each.peer.endswith(f":{port}") for each in connections):
            is_at_store = view.condition.worker is None and (wait is None or wait.kind in ("poll", "sleep", "socket"))
            if not is_at_store:
                return None
            joined.append(view)
        elif any(each.local.endswith(f":{port}") for each in connections):
            joined.append(view)
        elif len(connections) < _MOST_CONNECTIONS:
            late.append(view)
        else:
            return None
    if not late or len(late) >= len(joined):
        return None
    cause = describe_stuck(late, f", while {say(numbers_of(joined), 'seems to wait')} in `init_process_group`")
    evidence = [
        f"{say(numbers_of(joined), f'has a connection to the store on port {port}')}, "
        f"and {say(numbers_of(late), 'has none')}",
        *cause.evidence,
    ]
    return weigh(cause, launch, TIMEOUT_SECONDS, [], evidence)
