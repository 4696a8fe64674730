"""Ranks or their threads compete for a few CPUs, while others that they could use run no rank.

You will have seen a job that runs several times slower than it should, with `top` showing ranks at 25% or 50%.

`mpirun` binds each rank to one core by default, and all its threads then share that core. Ranks that a bound process
starts, as `torchrun` does, inherit its CPU mask. So do those behind `taskset`.

    OMP_NUM_THREADS=8 mpirun -n 2 ./solver                       # before
    OMP_NUM_THREADS=8 mpirun -n 2 --map-by slot:PE=8 ./solver    # after

This is a warning, and is given only where at least twice as many threads were seen to want a CPU as their mask has. A
host that has no other CPU to give is not reported.
"""

from collections.abc import Iterator

from rankdoctor.analysis.hang.conditions import share_in_state
from rankdoctor.analysis.hang.findings import SampledJob
from rankdoctor.engine.context import Outcome, Stage
from rankdoctor.engine.findings import build_finding
from rankdoctor.model.live import HostSample, Process
from rankdoctor.model.report import Evidence, Fix
from rankdoctor.render.hosts import ranges
from rankdoctor.text.wording import counted

STAGE = Stage.RUN
READS = "sample"

_LEAST_SHARE = 0.01
"""A thread that has had less of a CPU was only caught as it woke up."""


def judge(job: SampledJob) -> Iterator[Outcome]:
    crowded = [found for host in job.sample.hosts for found in _find_crowded_masks(host)]
    if not crowded:
        return
    yield build_finding(
        "placement",
        "warning",
        "busy threads are bound to too few CPUs, while other CPUs run no rank",
        [evidence for evidence, _ in crowded[:2]],
        [Fix("give each rank a CPU for each thread, with `srun --cpus-per-task` or `mpirun --map-by slot:PE=N`")],
        retry=None,
        hosts=dict.fromkeys(evidence.host or "" for evidence, _ in crowded),
        ranks=sorted({number for _, numbers in crowded for number in numbers}),
    )


def _find_crowded_masks(host: HostSample) -> Iterator[tuple[Evidence, list[int]]]:
    """Yield the evidence and the ranks for each CPU mask that is too small for those that have it."""
    by_mask: dict[str, list[Process]] = {}
    for process in host.processes:
        if process.rank and process.cpus and len(process.progress) > 1:
            by_mask.setdefault(process.cpus, []).append(process)
    unused = _expand(host.cpus or "").difference(*map(_expand, by_mask))
    if not unused:
        return
    for mask, processes in by_mask.items():
        size = len(_expand(mask))
        busy = sum(
            share_in_state(thread, "R") > 0.5 and thread.cpu_seconds >= _LEAST_SHARE * host.seconds
            for process in processes
            for thread in process.threads
        )
        # The mask is the main thread's. With OMP_PROC_BIND the others have their own, and together use more.
        if busy >= 2 * size and sum(map(_measure_load, processes)) <= 1.2 * size:
            text = f"on {host.name}, {busy} busy threads share {counted(size, 'CPU')} ({mask})"
            numbers = [each.rank.number for each in processes if each.rank and each.rank.number is not None]
            yield Evidence(f"{text}, and no rank has {ranges(unused)}", host.name), numbers


def _measure_load(process: Process) -> float:
    """Return how many CPUs the process kept busy during the window."""
    first, last = process.progress[0], process.progress[-1]
    return (last.cpu_seconds - first.cpu_seconds) / max(last.time - first.time, 0.01)


def _expand(mask: str) -> set[int]:
    """Return the CPUs of a list such as `0-3,8`."""
    parts = (part.partition("-") for part in mask.split(",") if part)
    return {cpu for first, _, last in parts for cpu in range(int(first), int(last or first) + 1)}
