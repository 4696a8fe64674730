"""The CPU masks and busy threads of a running job's ranks."""

from rankdoctor.analysis.hang.conditions import share_in_state
from rankdoctor.analysis.placement.crowding import Crowd
from rankdoctor.analysis.placement.placement import RankCpus
from rankdoctor.model.live import HostSample, Process
from rankdoctor.text.cpu_lists import parse_cpu_list

_LEAST_SHARE = 0.01
"""A thread that has had less of a CPU was only caught as it woke up."""


def sampled_masks(host: HostSample) -> tuple[RankCpus, ...]:
    """Return each rank's mask, with the number of its threads that wanted a CPU for most of the sample."""
    return tuple(
        RankCpus(process.rank.number, parse_cpu_list(process.cpus), _count_busy_threads(process, host.seconds))
        for process in host.processes
        if process.rank and process.cpus and len(process.progress) > 1
    )


def is_confined(host: HostSample, crowd: Crowd) -> bool:
    """Tell whether the ranks used no more CPUs than their mask has.

    The mask is the main thread's. With OMP_PROC_BIND the others have their own, and together use more.
    """
    sharers = (each for each in host.processes if each.rank and parse_cpu_list(each.cpus or "") == crowd.cpus)
    return sum(_measure_load(each) for each in sharers if len(each.progress) > 1) <= 1.2 * len(crowd.cpus)


def _count_busy_threads(process: Process, seconds: float) -> int:
    return sum(
        share_in_state(thread, "R") > 0.5 and thread.cpu_seconds >= _LEAST_SHARE * seconds for thread in process.threads
    )


def _measure_load(process: Process) -> float:
    """Return how many CPUs the process kept busy during the window."""
    first, last = process.progress[0], process.progress[-1]
    return (last.cpu_seconds - first.cpu_seconds) / max(last.time - first.time, 0.01)
