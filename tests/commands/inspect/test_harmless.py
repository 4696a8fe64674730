"""Healthy jobs give the same results after 200 inspections, of which 40 are killed midway, and nothing is left."""

import json
import sys
from collections import Counter

import pytest

from tests.cluster.hosts import wait_until
from tests.support import envs, require

INSPECTIONS = 100
"""Of each job."""

# Each job takes steps until the file `stop` appears, or as many as it is told to, and then without pauses.
# It counts the signals that it gets, and the MPI job also the sleeps that are cut short.
MPI_JOB = r"""
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile sig_atomic_t disturbances;
static void count(int number) { disturbances++; }

int main(int argc, char **argv) {
    int rank, stop = 0, step = 0, steps = atoi(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int number = 1; number < 32; number++) signal(number, count);
    dprintf(1, "ready\n");
    double x = 0.1 + 0.2 * rank, sum;
    while (!stop) {
        for (int i = 0; i < 1000000; i++) x = 3.9 * x * (1 - x);
        MPI_Allreduce(&x, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        x = (x + sum) / 3;
        if (!steps && usleep(40000)) disturbances++;
        stop = ++step == steps || (!steps && !access("stop", F_OK));
        MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    dprintf(1, "result %d %d %a %d\n", step, rank, x, disturbances);
    return MPI_Finalize();
}
"""
TORCH_JOB = r"""
import os, signal, sys, time
import torch, torch.distributed as dist

rank, steps, step, stop, signals = int(os.environ["SLURM_PROCID"]), int(sys.argv[1]), 0, torch.zeros(1), []
dist.init_process_group("gloo", "tcp://gpu01:29500", rank=rank, world_size=2)
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for number in set(range(1, 32)) - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, lambda number, _: signals.append(number))
os.write(1, b"ready\n")
while not stop:
    optimizer.zero_grad()
    (model(torch.rand(16, 64)) - torch.rand(16, 64)).square().mean().backward()
    optimizer.step()
    time.sleep(0 if steps else 0.04)
    step += 1
    stop[0] = step == steps or (not steps and os.path.exists("stop"))
    dist.broadcast(stop, 0)
os.write(1, f"result {step} {rank} {model.module.weight.double().sum().item().hex()} {len(signals)}\n".encode())
"""
# Every fifth inspection is killed at some point of its course, and every tenth together with its own children.
INSPECTOR = """
import contextlib, json, os, random, signal, sys, time
import rankdoctor.collect.attach.launcher
from rankdoctor.commands.inspect import Options, inspect_job, inspect_process
from rankdoctor.engine.discovery import rules
from rankdoctor.probe.live.procfs import read_processes

rules()
handle, number, count = sys.argv[1:]
chance, shortest = random.Random(1), 60
for index in range(int(count)):
    started = time.monotonic()
    if not (pid := os.fork()):
        options = Options(seconds=0.3)
        report = inspect_process(int(number), options) if handle == "pid" else inspect_job(number, options)
        print(json.dumps([report.ranks, any(group.frames for group in report.stacks)]), flush=True)
        os._exit(0)
    if index % 5 == 4:
        time.sleep(chance.uniform(0.2, 0.9) * shortest)
        for each in [each.pid for each in read_processes()[pid].subtree()] if index % 10 == 9 else [pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(each, signal.SIGKILL)
    if os.waitpid(pid, 0)[1] == 0:
        shortest = min(shortest, time.monotonic() - started)
"""


def read_results(text):
    """Return the steps, rank, value and number of disturbances that each rank printed."""
    return sorted(line.split()[1:] for line in text.splitlines() if line.startswith("result"))


def list_processes(cluster):
    return {(process.host, process.pid): process.command for process in cluster.processes()}


def list_files(cluster):
    return [
        cluster.must("find /tmp /var/tmp/ /dev/shm /shared ~ -xdev -user $USER || :", host=host)
        for host in cluster.hosts
    ]


def list_thread_states(cluster):
    for host, pid in list_processes(cluster):
        for status in cluster.path(f"/proc/{pid}/task", host).glob("*/status"):
            fields = dict(line.split(":\t", 1) for line in status.read_text().splitlines() if ":\t" in line)
            yield fields["State"][0], fields["TracerPid"]


@pytest.mark.thorough
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("kind", ["mpi", "torch"])
def test_inspections_change_nothing(slurm_cluster, kind):
    cluster, log = slurm_cluster, slurm_cluster.path("/shared/log")
    cluster.write("log", "")
    if kind == "mpi":
        require.programs("mpicc.mpich")
        cluster.write("job.c", MPI_JOB)
        cluster.must("mpicc.mpich -O1 -g job.c -o job")
        line = "mpiexec.mpich -hosts gpu01,gpu02 -n 2 ./job"
        target = "pid", cluster.must(f"setsid {line} 0 &>log & echo $!").strip()
    else:
        cluster.write("job.py", TORCH_JOB)
        python = envs.env_path("torch-cpu") / "bin/python"
        line = f"srun -N2 -n2 env OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=eth0 {python} job.py"
        target = "job", cluster.must(["sbatch", "--parsable", "-N2", "-n2", "-olog", f"--wrap={line} 0"]).strip()
    wait_until(lambda: log.read_text().count("ready") == 2, "both ranks are ready", 120)
    processes, files = list_processes(cluster), list_files(cluster)

    answers = cluster.must([sys.executable, "-c", INSPECTOR, *target, INSPECTIONS], timeout=900).splitlines()

    seen = Counter(tuple(json.loads(answer)) for answer in answers)
    print(f"inspections that ended, by ranks and whether they had stacks: {seen}")
    assert 0.8 * INSPECTIONS <= seen[2, True] == len(answers) < 0.9 * INSPECTIONS
    wait_until(lambda: list_processes(cluster) == processes, "the probes have ended")
    assert list_files(cluster) == files
    assert set(list_thread_states(cluster)) <= {("R", "0"), ("S", "0"), ("D", "0")}
    cluster.write("stop", "")
    wait_until(lambda: not cluster.processes(), "the job has ended")
    inspected = read_results(log.read_text())
    assert [disturbances for *_, disturbances in inspected] == ["0", "0"]
    assert read_results(cluster.must(f"{line} {inspected[0][0]}", timeout=300)) == inspected
