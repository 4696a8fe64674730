"""`rankdoctor inspect` on real jobs: below a process on this machine, and on the test cluster."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.cluster.hosts import wait_until
from tests.commands.inspect.sampling.jobs import hanging
from tests.docs.pages import assert_shown
from tests.support import envs, require
from tests.support.local import rules_of

INSPECT = ("inspect", "--seconds=0.5", "--format=json")
STOPS = """\
import os, signal
print(flush=True)
if os.environ["RANK"] == "1":
    os.kill(os.getpid(), signal.SIGSTOP)
signal.pause()
"""
SOLVER = """\
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    puts("ready");
    fflush(stdout);
    for (volatile unsigned step = 0;; step++);
}
"""
TRAIN = """\
import os

import torch
import torch.distributed as dist


def main():
    rank = int(os.environ["SLURM_PROCID"])
    dist.init_process_group("gloo", rank=rank, world_size=int(os.environ["SLURM_NTASKS"]))
    for step in range(100):
        loss = torch.tensor(float("nan") if (rank, step) == (2, 16) else 1.0)
        if not loss.isfinite():
            print("loss is not finite, skipping batch", flush=True)
            dist.barrier()
            continue
        dist.all_reduce(loss)


main()
"""


@contextmanager
def started(here, command):
    """Run a job of two ranks until both have printed a line, and yield its launcher's pid."""
    options = {"cwd": here.path, "env": here.env, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(["nice", *command], start_new_session=True, **options) as job:
        try:
            assert job.stdout.readline()
            assert job.stdout.readline()
            yield str(job.pid)
        finally:
            os.killpg(job.pid, signal.SIGTERM)
            os.killpg(job.pid, signal.SIGCONT)


def inspect_here(here, pid):
    result = here.rankdoctor(*INSPECT, "--pid", pid)
    return json.loads(result.stdout), result.returncode


def inspect(cluster, *arguments):
    result = cluster.run(["rankdoctor", *INSPECT, *arguments])
    return json.loads(result.stdout), result.status


def test_a_stopped_rank_below_a_process_on_this_host(here):
    here.write("rank.py", STOPS)
    with started(here, ["bash", "-c", "for r in 0 1; do RANK=$r WORLD_SIZE=2 python rank.py & done; wait"]) as pid:
        report, status = inspect_here(here, pid)
    assert (status, rules_of(report), report["outcome"]) == (1, [("stopped-rank", "error")], "running")
    assert (report["findings"][0]["ranks"], report["ranks"]) == ([1], 2)


def test_a_launcher_that_ends_while_it_is_sampled_is_not_called_running(here):
    here.write("rank.py", "import time\nprint(flush=True)\ntime.sleep(3)\n")
    command = ["bash", "-c", "for r in 0 1; do RANK=$r WORLD_SIZE=2 python rank.py & done; wait"]
    with started(here, command) as pid:
        result = here.rankdoctor("inspect", "--seconds=40", "--format=json", "--pid", pid)
    report = json.loads(result.stdout)
    assert (result.returncode, report["outcome"], report["findings"]) == (3, "unknown", [])


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_the_mpi_that_ranks_have_loaded_is_held_against_their_launcher(here, mpi):
    require.programs(f"mpicc.{mpi}", "mpiexec.mpich")
    here.write("solver.c", SOLVER)
    assert here.run(f"mpicc.{mpi}", "solver.c", "-o", "solver").returncode == 0
    with started(here, ["mpiexec.mpich", "-n", "2", "./solver"]) as pid:
        report, status = inspect_here(here, pid)
    errors = [rule for rule, severity in rules_of(report) if severity == "error"]
    assert (errors, status == 1) == (([], False) if mpi == "mpich" else (["foreign-launcher"], True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--pid", "4194305"], "there is no process 4194305"),
        (["--pid", "5", "4711"], "not both"),
        (["--seconds", "nan", "--pid", "4194305"], "--seconds"),
        (["job;7"], "is not a job id"),
        (["4711"], "--pid"),
        (["--ignore", "stuck", "--pid", "4194305"], "there is no rule"),
    ],
)
def test_bad_input(here, arguments, message):
    result = here.rankdoctor("inspect", *arguments, PATH=str(here.path / "bin"))
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_choice_of_job_and_whose_it_is(slurm_cluster):
    def refusal(*arguments, **where):
        result = slurm_cluster.run(["rankdoctor", "inspect", *arguments], **where)
        assert result.status == 2, result
        return result.stdout + result.stderr

    assert "no job in the queue" in refusal()
    assert "no job 4711" in refusal("4711")
    with hanging(slurm_cluster, "srun", "stop", batch=True) as job:
        report, status = inspect(slurm_cluster)
        assert (status, rules_of(report)) == (1, [("stopped-rank", "error")])
        assert (report["findings"][0]["hosts"], report["summary"]) == (["gpu02"], f"job {job.job_id} is hung")
        assert "belongs to another user, alice" in refusal(job.job_id, root=True)
        assert "is an input of this command" in refusal("--seconds=0.1", "--output=job/log", job.job_id)
        held = slurm_cluster.must("sbatch --parsable --hold --wrap=true").strip()
        assert [line.split()[0] for line in refusal().splitlines()[1:3]] == [job.job_id, held]
        result = slurm_cluster.run("rankdoctor inspect", env={"SLURM_JOB_ID": held})
        assert (result.status, f"job {held} is blocked" in result.stdout) == (0, True)


def test_the_scripts_faults_are_errors_only_until_the_job_is_seen_to_run(slurm_cluster):
    script = "#!/bin/bash\n#SBATCH --nodes=2\ntouch ready\nwhile :; do echo step; sleep 0.1; done &\nsleep 600\n"
    slurm_cluster.write("job.sh", script + "srun torchrun --nnodes=2 --node_rank=$SLURM_NODEID train.py\n")
    job = slurm_cluster.must("sbatch --parsable --hold job.sh").strip()
    report, status = inspect(slurm_cluster, job)
    assert (status, rules_of(report)[0]) == (1, ("duplicate-rank", "error"))
    assert report["findings"][0]["location"]["path"] == "/shared/job.sh"
    assert report["summary"] == f"job {job} is blocked, but its script has an error"

    slurm_cluster.must(f"echo changed >job.sh; scontrol release {job}")
    wait_until(slurm_cluster.path("/shared/ready").exists, "the job runs")
    report, status = inspect(slurm_cluster, job)
    assert (status, rules_of(report)[0]) == (0, ("duplicate-rank", "warning"))
    assert report["findings"][0]["location"]["path"] == f"<the script of job {job}>"


def test_a_job_that_ends_while_it_is_sampled_is_reported_as_ended(slurm_cluster):
    script = "until squeue -hs -o %j | grep -q rankdoctor; do sleep 0.2; done"
    job = slurm_cluster.must(["sbatch", "--parsable", f"--wrap=touch ready; {script}"]).strip()
    wait_until(slurm_cluster.path("/shared/ready").exists, "the job runs")
    report, status = inspect(slurm_cluster, "--seconds=30", job)
    assert (status, report["outcome"], report["findings"]) == (0, "succeeded", [])
    assert "DerivedExitCode=0:0" in slurm_cluster.must(f"scontrol --details show job {job}")


@pytest.mark.thorough
def test_a_dead_node_leaves_the_report_incomplete(slurm_cluster):
    with hanging(slurm_cluster, "srun", batch=True) as job:
        slurm_cluster.as_root('kill -KILL "$(</run/slurmd.pid)"', ["gpu02"])
        report, status = inspect(slurm_cluster, job.job_id)
    assert (status, report["hosts"]) == (3, ["gpu01"])
    assert ["gpu02"] in [gap["hosts"] for gap in report["unchecked"] if gap["required"]]


@pytest.mark.thorough
def test_the_stuck_task_of_an_array_is_named(slurm_cluster):
    task = "touch ready.$SLURM_ARRAY_TASK_ID; [ $SLURM_ARRAY_TASK_ID = 1 ] && kill -STOP $$; while :; do :; done"
    slurm_cluster.write("job.sh", f"#!/bin/bash\nsrun nice bash -c '{task}'\n")
    job = slurm_cluster.must("sbatch --parsable --array=0-2%2 --mem=100 job.sh").strip()
    wait_until(lambda: len(list(slurm_cluster.path("/shared").glob("ready.*"))) == 2, "two tasks run")
    report, status = inspect(slurm_cluster, job)
    assert (status, report["summary"]) == (1, f"job {job}_1 is hung")
    assert [rule for rule, severity in rules_of(report) if severity == "error"] == ["stopped-rank"]


@pytest.mark.thorough
def test_the_hang_in_the_manual(slurm_cluster):
    slurm_cluster.write("train.py", TRAIN)
    launch = f"MASTER_ADDR=gpu01 MASTER_PORT=29500 srun --label {envs.env_path('torch-cpu')}/bin/python train.py"
    slurm_cluster.must(["sbatch", "-N2", "--ntasks-per-node=2", "--output=log", f"--wrap={launch}"])
    wait_until(lambda: "finite" in slurm_cluster.run("cat log").stdout, "rank 2 has strayed", patience=120)
    result = slurm_cluster.run("rankdoctor inspect")
    assert result.status == 1
    assert_shown("docs/inspect.md", "error[collective-mismatch]", result.stdout)
    assert_shown("README.md", "error[collective-mismatch]", result.stdout)
