"""`--submit`: the wait in the queue, and what is left of the allocation afterwards."""

import signal
import subprocess

import pytest

from tests.acceptance.expect import assert_finding
from tests.acceptance.job import Job
from tests.cluster.hosts import wait_until

COMMAND = "srun -N2 python3 -c pass"


def queue(cluster):
    return cluster.must(["squeue", "--noheader", "--name=rankdoctor", "--format=%T"]).split()


def occupy(cluster):
    cluster.must("sbatch --exclusive -N2 --output=/dev/null --wrap 'sleep 300'")


def test_a_wait_in_the_queue_has_its_own_bound(slurm_cluster):
    occupy(slurm_cluster)

    report, status = slurm_cluster.check(*COMMAND.split(), options=["--submit", "--queue-timeout", "1"])

    assert (status, report["findings"]) == (3, [])
    assert "no allocation was granted" in report["unchecked"][0]["why"]
    assert queue(slurm_cluster) == []


def test_a_check_that_is_interrupted_leaves_the_queue(slurm_cluster):
    occupy(slurm_cluster)
    argv = ["sh", "-c", f"echo $$ > pid; exec rankdoctor check --submit -- {COMMAND}"]
    with subprocess.Popen(slurm_cluster.entry(argv)) as check:
        wait_until(lambda: queue(slurm_cluster) == ["PENDING"], "the check waits")
        slurm_cluster.must("kill -INT $(<pid)")

    assert check.returncode == 128 + signal.SIGINT
    assert queue(slurm_cluster) == []


def test_an_allocation_that_slurm_refuses_is_an_error(slurm_cluster):
    job = Job(slurm_cluster, "srun --partition=nowhere python3 -c pass", options=("--submit",))
    assert job.run().status != 0

    assert "nowhere" in str(assert_finding(job.check(), "unstartable-job", hosts=[]))


@pytest.mark.parametrize("command", ["srun --exclusive -N2 -t 60 -J mine", "srun -n1 python3 -c pass : -n1"])
@pytest.mark.thorough
def test_the_users_own_resource_options_are_no_obstacle(slurm_cluster, command):
    job = Job(slurm_cluster, f"{command} python3 -c pass", options=("--submit",))

    report = job.check()

    assert (report["verdict"], report["findings"], report["ranks"]) == ("pass", [], 2), report
    wait_until(lambda: queue(slurm_cluster) == [], "the allocation is given back", patience=10)


@pytest.mark.parametrize(("before", "rules"), [("", ["failed-launch"]), ("mkdir -p logs; ", [])])
def test_a_log_in_a_directory_that_does_not_exist(slurm_cluster, before, rules):
    job = Job(slurm_cluster, f"bash -c '{before}srun -N1 -n1 -o logs/out python3 -c pass'", inside="salloc")

    assert [finding["rule"] for finding in job.check().problems] == rules
    assert (job.run().status != 0) == bool(rules)


def test_a_task_prolog_may_supply_a_variable(slurm_cluster):
    slurm_cluster.write("prolog", "#!/bin/sh\necho export RANK=$SLURM_PROCID\n", mode=0o755)
    program = "python3 -c \"import os; os.environ['RANK']\""
    job = Job(slurm_cluster, f"srun --task-prolog=/shared/prolog {program}", inside="salloc")
    assert job.run().status == 0

    report = job.check()

    assert (report["verdict"], report.problems) == ("incomplete", []), report
    assert "`srun --task-prolog`" in str(report["unchecked"])
