"""Times the probe's native unwinder beside elfutils' `eu-stack`, on the ranks of hung jobs.

    python benchmarks/stack_speed.py [--ranks 4] [--runs 5]

Each run starts with empty caches, as on a node, and reads the main thread of every rank once, with files and lines.
Starting Python is not counted, since the probe does that anyway. The status is 1 unless every job's stacks take
under half of eu-stack's CPU time, under 40 ms a rank with the imports, and a median pause under 1 ms.
It needs permission to trace processes that are not its descendants.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.probe.live.jobs import build, eu_stack_command, gloo_job, mpi_job

PROBE = Path(__file__).resolve().parents[1] / "src/rankdoctor"
MEASURE = f"""
import json, sys, time, typing
sys.path.insert(0, {str(PROBE)!r})
started = time.process_time()
from probe.live.unwind import Unwinder
unwinder, pids = Unwinder(), list(map(int, sys.argv[1:]))
imported = time.process_time()
stacks = [unwinder.stack(pid) for pid in pids]
first = time.process_time()
stacks += [unwinder.stack(pid) for pid in pids * 10]
print(json.dumps([imported - started, first - imported, (time.process_time() - first) / 10, stacks]))
"""


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(title, pids, runs):
    """Print a job's figures, and return whether they meet the targets."""
    times, stacks = [], []
    for _ in range(runs):
        *ours, found = json.loads(subprocess.check_output([sys.executable, "-IS", "-c", MEASURE, *map(str, pids)]))
        stacks += found
        before = children_cpu()
        for pid in pids:
            subprocess.run(eu_stack_command(pid, "-s"), stdout=subprocess.DEVNULL, check=True)
        times.append([*ours, children_cpu() - before])
    importing, first, later, theirs = (
        1000 * statistics.median(column) / len(pids) for column in zip(*times, strict=True)
    )
    pauses = [1000 * stack["paused"] for stack in stacks if stack["paused"]] or [0]
    complete = sum(stack["complete"] for stack in stacks)
    print(f"{title}: {complete} of {len(stacks)} stacks are complete")
    print(f"  CPU a rank: {first:.1f} ms ({first / theirs:.2f} of eu-stack's {theirs:.1f} ms)")
    print(f"  importing adds {importing:.1f} ms a rank, and each later sample costs {later:.1f} ms")
    print(f"  pause: median {statistics.median(pauses):.2f} ms, longest {max(pauses):.2f} ms")
    return first + importing < 40 and first < theirs / 2 and statistics.median(pauses) < 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ranks", type=int, default=4, help="of each MPI job; the torch job has three")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    met = []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for mpi in ("openmpi", "mpich"):
            with mpi_job(mpi, build(directory, "halo.c", "-O2 -g", f"mpicc.{mpi}"), options.ranks) as pids:
                met.append(measure(mpi, pids, options.runs))
        with gloo_job("torch-cpu", directory / "store", 10, 2000, "dumped") as pids:
            met.append(measure("torch", pids, options.runs))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
