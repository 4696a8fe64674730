"""Cells of the matrix that need two hosts, with the rule that must find each, and their near misses."""

import pytest

from benchmarks.matrix.catalogue import CELLS
from benchmarks.matrix.site import MPI_WITH_TRAFFIC
from benchmarks.matrix.trial import attempt
from tests.acceptance.expect import assert_cured_by, assert_finding, assert_healthy
from tests.acceptance.job import Job, world
from tests.acceptance.scenarios import build
from tests.cluster import boot, slurm
from tests.support import require


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("absent-mpi-interface.srun", "unusable-mpi-interface"),
        ("same-docker-bridge-everywhere.openmpi", "unusable-mpi-interface"),
        ("waits-for-a-node-that-never-comes.sbatch", "conflicting-counts"),
        ("firewall-lets-only-ssh-in.mpich", "failed-launch"),
        ("too-few-open-files.openmpi", "failed-launch"),
    ],
)
def test_the_cause_is_first_and_proven_fixes_work(name, rule):
    require.root()
    require.programs(*boot.PROGRAMS, *slurm.PROGRAMS)
    outcome = attempt(next(cell for cell in CELLS if cell.name == name))
    assert (outcome.invalid, outcome.misses.get("check")) == (None, None)
    assert outcome.report["findings"][0]["rule"] == rule
    assert all(outcome.fixes)


def beside_docker(cluster, options):
    build(cluster, "hello", MPI_WITH_TRAFFIC, compiler="mpicc.openmpi")
    cluster.as_root("ip link add docker0 up type bridge && ip address add 172.17.0.1/16 dev docker0")
    return Job(cluster, f"mpirun.openmpi -H gpu01,gpu02 {options} ./hello", world(2))


@pytest.mark.thorough
@pytest.mark.parametrize(
    "options",
    [
        "--mca pml ob1 --mca btl self,vader,tcp --mca btl_tcp_if_include 10.42.0.0/16",
        "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_NET_DEVICES=eth0 --mca btl self,tcp",
    ],
)
def test_a_bridge_that_carries_nothing_is_no_fault(cluster, options):
    assert_healthy(beside_docker(cluster, options))


@pytest.mark.thorough
def test_a_list_of_excluded_interfaces_is_extended(cluster):
    job = beside_docker(cluster, "--mca btl_tcp_if_exclude lo")
    report = job.check()
    assert_finding(report, "unusable-mpi-interface", hosts=["gpu01", "gpu02"])
    assert "lo,docker0" in report["command"]
    assert_cured_by(job, report["command"])
