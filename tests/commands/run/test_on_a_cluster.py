"""`run` with real launchers: a fix carried through to an all-reduce, and one allocation for check and job."""

import re
import signal
import subprocess

import pytest

from rankdoctor.launch.slurm.split import as_step, split
from tests.acceptance import scenarios
from tests.cluster.hosts import wait_until
from tests.support import require

# The founding faults at once: a library on a path that remote ranks lose, and another launcher's rank variables.
ALL_REDUCE = """\
import os
import torch
import torch.distributed as dist

rank, size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
dist.init_process_group("gloo", init_method="tcp://gpu01:29500", rank=rank, world_size=size)
ranks = torch.ones(1, dtype=torch.int64)
dist.all_reduce(ranks)
os.write(1, f"started({rank} of {ranks.item()})\\n".encode())
dist.destroy_process_group()
"""
WAITS = """\
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
open(f"up.{os.uname().nodename}", "w").close()
signal.sigwait([signal.SIGTERM])
open(f"ended.{os.uname().nodename}", "w").close()
"""


def queue(cluster, *options):
    return cluster.must(["squeue", "--noheader", "--format=%T", *options]).split()


def background(cluster, command):
    return subprocess.Popen(cluster.entry(["sh", "-c", f"echo $$ > pid; exec rankdoctor run -- {command}"]))


@pytest.mark.thorough
def test_fix_carries_two_faults_through_to_an_all_reduce_and_sigterm_reaches_the_ranks(cluster):
    require.programs("mpirun.openmpi")
    scenarios.install_split_openmpi(cluster)
    python = scenarios.link_torch_to_split_openmpi(cluster)
    cluster.write("train.py", ALL_REDUCE)
    command = f"mpirun.openmpi -H gpu01,gpu02 {python} train.py"

    result = cluster.run(
        f"rankdoctor run --fix --timeout 250 -- {command}",
        env={"LD_LIBRARY_PATH": scenarios.MPIR_DIRECTORY},
        timeout=300,
    )

    assert (result.status, sorted(result.stdout.splitlines())) == (0, ["started(0 of 2)", "started(1 of 2)"]), result
    assert re.findall(r"error\[(.*?)\]", result.stderr) == ["unreachable-library", "missing-rank-variable"]
    assert "launching the corrected command: mpirun.openmpi -x LD_LIBRARY_PATH" in result.stderr

    cluster.write("waits.py", WAITS)
    with background(cluster, "mpirun.openmpi -H gpu01,gpu02 python3 waits.py"):
        wait_until(lambda: all(cluster.path(f"up.{host}").exists() for host in cluster.hosts), "the ranks run")
        cluster.must("kill -TERM $(<pid)")
    wait_until(lambda: all(cluster.path(f"ended.{host}").exists() for host in cluster.hosts), "they had SIGTERM")


def test_srun_and_its_check_share_one_allocation_and_leave_the_queue(slurm_cluster):
    cluster = slurm_cluster
    cluster.write("train.py", scenarios.READS_PMI + 'raise OSError(28, "No space left on device")\n')

    result = cluster.run("rankdoctor run --fix -- srun -N2 -n2 -t 17 -J mine --exclusive python3 train.py")

    assert (result.status, result.stdout.count("started(")) == (1, 2), result
    assert "corrected command: srun --mpi=pmi2 -N2" in result.stderr
    assert "No space left" in result.stderr.partition("from its output:")[2]
    wait_until(lambda: queue(cluster) == [], "the allocation is given back", patience=10)
    assert cluster.must("squeue -h --states=all --format='%j %l %T'").split() == ["mine", "17:00", "FAILED"]

    cluster.write("job.sh", "#!/bin/sh\n#SBATCH --exclusive -N2 -o /dev/null\nsrun sleep 300\n")
    assert cluster.must("rankdoctor run -- sbatch --parsable job.sh") == cluster.must("squeue -h --format=%i")

    for number in (signal.SIGINT, signal.SIGKILL):
        with background(cluster, "srun python3 train.py"):
            wait_until(lambda: queue(cluster, "--name=python3") == ["PENDING"], "it waits")
            cluster.must(f"kill -{number:d} $(<pid)")
        wait_until(lambda: queue(cluster, "--name=python3") == [], "it has left the queue", patience=10)


def test_salloc_is_given_what_srun_would_have_asked_for():
    command = [
        "env",
        "SLURM_ACCOUNT=a",
        "/s/srun",
        "-lN2",
        "-o",
        "log",
        "--exclusive",
        "-Ca",
        "--mpi=pmix",
        "-t5",
        "./train",
        "-N1",
    ]

    parts = split(command, {"SLURM_PARTITION": "gpu", "SLURM_TIMELIMIT": "9", "SALLOC_QOS": "other"})

    assert (
        " ".join(parts.salloc)
        == "/s/salloc --wait-all-nodes=1 --job-name=train --account=a --partition=gpu -N2 --exclusive -Ca -t5"
    )
    assert "SALLOC_QOS" not in parts.env
    assert " ".join(as_step(command)) == "env SLURM_ACCOUNT=a /s/srun -l -N2 -o log --mpi=pmix -t5 ./train -N1"
    assert split(["salloc", "-N2", "mpirun", "x"], {})[::2] == (["salloc", "--job-name=mpirun", "-N2"], ["mpirun", "x"])


@pytest.mark.parametrize(
    "command", ["srun --jobid=1 x", "srun -M other x", "srun x : y", "srun --test-only x", "salloc -N1", "env"]
)
def test_a_command_that_salloc_might_not_match_keeps_its_own_allocation(command):
    assert split(command.split(), {}) is None
    assert split(["srun", "x"], {"SLURM_JOB_ID": "1"}) is None
