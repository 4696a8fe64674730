"""Starts a small hanging job under each launcher on the test cluster, and samples it as the unprivileged user.

    with hanging(cluster, "torchrun", fault="flock") as job:
        sample = job.sample()

Every job has four ranks, on two hosts where the launcher allows, and rank 2 is at fault.
"""

import contextlib
import sys
from dataclasses import dataclass

import msgspec

from rankdoctor.model.live import JobSample
from tests.cluster.hosts import wait_until
from tests.support import envs, require

RANKS = 4

PYTHON_PROGRAM = """\
import fcntl, os, signal, socket, subprocess, sys, time

def stall(fault):
    if fault == "flock":
        holder = subprocess.Popen(["flock", "-o", "job.lock", "sh", "-c", "echo; exec sleep 600"], stdout=-1)
        holder.stdout.readline()
        fcntl.flock(open("job.lock"), fcntl.LOCK_EX)
    elif fault == "fifo":
        os.mkfifo("job.fifo")
        open("job.fifo")
    elif fault == "socket":
        server = socket.create_server(("127.0.0.1", 4567))
        socket.create_connection(server.getsockname()).recv(1)
    elif fault == "stop":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif fault == "loader":
        import torch
        next(iter(torch.utils.data.DataLoader(StuckData(), num_workers=1, multiprocessing_context="fork")))
    time.sleep(600)

class StuckData:
    def __len__(self):
        return 1
    def __getitem__(self, index):
        time.sleep(600)

def work(rank, fault, backend):
    wait = signal.pause
    if backend != "plain":
        import torch, torch.distributed as dist
        dist.init_process_group("gloo", rank=rank, world_size=4)
        wait = lambda: dist.all_reduce(torch.ones(3))
        wait()
    open(f"ready.{rank}", "w").close()
    if rank == 2:
        stall(fault)
    wait()

if __name__ == "__main__":
    if sys.argv[2] == "spawn":
        import torch.multiprocessing
        torch.multiprocessing.spawn(work, args=sys.argv[1:3], nprocs=4)
    else:
        work(int(os.environ.get("RANK") or os.environ["SLURM_PROCID"]), *sys.argv[1:3])
"""

MPI_PROGRAM = """\
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    char name[32];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sprintf(name, "ready.%d", rank);
    fclose(fopen(name, "w"));
    while (rank == 2) sleep(600);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
"""

_SAMPLE = """\
import sys, msgspec
from rankdoctor.collect.attach.launcher import sample_launcher
from rankdoctor.collect.attach.slurm_job import sample_slurm_job
{prelude}
sys.stdout.buffer.write(msgspec.json.encode({call}))
"""


@dataclass
class HangingJob:
    cluster: object
    pid: int | None = None
    job_id: str | None = None

    def sampling_command(self, seconds=0.5, prelude=""):
        call = f"sample_launcher({self.pid}, {seconds})"
        if self.job_id:
            call = f"sample_slurm_job({ {self.job_id: self.cluster.hosts} }, {seconds})"
        return [sys.executable, "-c", _SAMPLE.format(prelude=prelude, call=call)]

    def sample(self, seconds=0.5, prelude=""):
        """Return its sample. `prelude` is Python that runs first in the sampling process."""
        return msgspec.json.decode(self.cluster.must(self.sampling_command(seconds, prelude)), type=JobSample)


def launch_line(cluster, launcher, fault):
    first, second = cluster.hosts[:2]
    if launcher in ("openmpi", "mpich"):
        require.programs(f"mpicc.{launcher}")
        cluster.must(f"mpicc.{launcher} -g /shared/job.c -o /shared/job-{launcher}")
        if launcher == "openmpi":
            return f"mpirun.openmpi --bind-to none -H {first}:2,{second}:2 /shared/wrap.sh /shared/job-openmpi"
        return f"mpiexec.mpich -hosts {first}:2,{second}:2 -n 4 /shared/wrap.sh /shared/job-mpich"
    srun = "srun -N2 --ntasks-per-node=2 /shared/wrap.sh"
    if launcher == "srun":
        return f"{srun} python3 /shared/job.py {fault} plain"
    python = envs.env_path("torch-cpu") / "bin/python"
    return {
        "srun-torch": f"{srun} {python} /shared/job.py {fault} gloo",
        "spawn": f"{python} /shared/job.py {fault} spawn",
        "torchrun": f"{python} -m torch.distributed.run --master-addr={first} --nproc-per-node=4"
        f" /shared/job.py {fault} gloo",
    }[launcher]


@contextlib.contextmanager
def hanging(cluster, launcher, fault="sleep", batch=False, directory="job"):
    """Run a job until it hangs. `launcher` is srun (without torch), srun-torch, torchrun, spawn, openmpi or mpich.

    With `batch` it is submitted to Slurm, and sampled by its job id. The MPI programs know only the fault `sleep`.
    """
    cluster.write("job.py", PYTHON_PROGRAM)
    cluster.write("job.c", MPI_PROGRAM)
    cluster.write("wrap.sh", '#!/bin/sh\n"$@"\nexit $?\n', mode=0o755)
    line = launch_line(cluster, launcher, fault)
    cluster.must(["mkdir", directory])
    env = {"MASTER_ADDR": cluster.hosts[0], "MASTER_PORT": "29500", "HF_TOKEN": "not-for-reports"}
    where = {"cwd": f"/shared/{directory}", "env": env}
    if batch:
        submit = ["sbatch", "--parsable", "-N2", "--ntasks-per-node=2", "--output=log", f"--wrap=nice {line}"]
        job = HangingJob(cluster, job_id=cluster.must(submit, **where).strip())
    else:
        job = HangingJob(cluster, pid=int(cluster.must(f"setsid nice {line} >log 2>&1 & echo $!", **where)))
    try:
        wait_until(lambda: len(list(cluster.path(directory).glob("ready.*"))) == RANKS, "every rank is ready", 120)
        yield job
    finally:
        cluster.run(["scancel", job.job_id] if batch else f"kill -- -{job.pid}")


def deny_ptrace(cluster, sample):
    """Imitate Yama's `ptrace_scope=1` for the job's processes, as far as a kernel without Yama allows.

    Their `mem` and `syscall` files become unreadable. That covers py-spy, which is not run without access to memory.
    """
    for host in sample.hosts:
        pids = " ".join(str(process.pid) for process in host.processes)
        hide = (
            "for file in /proc/$pid/{mem,syscall} /proc/$pid/task/*/{mem,syscall}; do mount --bind /tmp/no $file; done"
        )
        cluster.as_root(f"install -m 0 /dev/null /tmp/no; for pid in {pids}; do {hide}; done", [host.name])
