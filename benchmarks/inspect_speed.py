"""Measures the CPU time that `inspect` takes on a node: `python -m benchmarks.inspect_speed [JOB...]`.

Each hung job is sampled for 3 s with few ranks and with more. The difference gives the cost of a rank, and the rest is
the fixed cost of a node. Both include py-spy. The status is 1 unless a rank costs under 40 ms and the median pause is
under 1 ms. The pause is that of the small job, since ranks that outnumber the CPUs keep the probe from running.
It needs permission to trace processes that are not its descendants.
"""

import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rankdoctor.collect.attach.launcher import sample_launcher
from tests.support import envs

FEW, MANY, ROUNDS = 2, 10, 3
TARGET_SECONDS, TARGET_PAUSE = 0.040, 0.001
MPI_PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    dprintf(1, "ready\n");
    if (rank == 1) pause();
    MPI_Barrier(MPI_COMM_WORLD);
}
"""
TORCH_PROGRAM = r"""
import os, signal, sys
import torch, torch.distributed as dist

def work(rank, size):
    dist.init_process_group("gloo", "file://" + os.path.abspath(f"store{size}"), rank=rank, world_size=size)
    for _ in range(40):
        dist.all_reduce(torch.ones(3))
    os.write(1, b"ready\n")
    if rank == 1:
        signal.pause()
    dist.barrier()

torch.multiprocessing.start_processes(work, (int(sys.argv[1]),), int(sys.argv[1]), start_method="fork")
"""


def build_command(job, ranks, directory):
    if job == "torch":
        return [envs.env_path("torch-cpu") / "bin/python", "-c", TORCH_PROGRAM, str(ranks)]
    Path(directory, "job.c").write_text(MPI_PROGRAM)
    subprocess.run(["mpicc.mpich", "-O1", "-g", "job.c", "-o", "job"], cwd=directory, check=True)
    return ["mpiexec.mpich", "-n", str(ranks), "./job"]


@contextlib.contextmanager
def hanging(job, ranks):
    with tempfile.TemporaryDirectory() as directory:
        command = ["nice", *build_command(job, ranks, directory)]
        env = dict(os.environ, GLOO_SOCKET_IFNAME="lo")
        with subprocess.Popen(command, cwd=directory, env=env, stdout=subprocess.PIPE, start_new_session=True) as run:
            try:
                for _ in range(ranks):
                    run.stdout.readline()
                time.sleep(0.5)
                yield run.pid
            finally:
                os.killpg(run.pid, signal.SIGTERM)


def measure(job, ranks):
    """Return the median CPU time of the probe, and its median pauses."""
    with hanging(job, ranks) as pid:
        samples = [sample_launcher(pid) for _ in range(ROUNDS)]
    for sample in samples:
        if sum(bool(process.threads[0].native) for _, process, _ in sample.ranks()) != ranks:
            sys.exit(f"not every rank of the {job} job gave a stack")
    hosts = [sample.hosts[0] for sample in samples]
    return statistics.median(host.probe_cpu_seconds for host in hosts), [
        host.pauses[0] for host in hosts if host.pauses
    ]


def main():
    is_met = True
    for job in sys.argv[1:] or ("mpi", "torch"):
        (few, pauses), (many, _) = measure(job, FEW), measure(job, MANY)
        each, pause = (many - few) / (MANY - FEW), statistics.median(pauses or [0])
        print(
            f"{job}: {each * 1000:.0f} ms a rank and {(few - FEW * each) * 1000:.0f} ms a node "
            f"({few:.2f} s for {FEW} ranks, {many:.2f} s for {MANY}); median pause {pause * 1000:.2f} ms"
        )
        is_met &= each < TARGET_SECONDS and pause < TARGET_PAUSE
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
