"""Jobs on the real Grid Engine: from inside a job, and from the login node."""

import pytest

from tests.acceptance import scenarios
from tests.acceptance.expect import assert_diagnosed, assert_finding, assert_healthy, assert_mentions
from tests.acceptance.job import Job, started, world
from tests.acceptance.launchers import BOTH
from tests.acceptance.scenarios import MPIR, MPIR_DIRECTORY, MPIR_NOT_FOUND, READS_PMI, STARTED, USES_LIBMPI
from tests.cluster import boot, grid_engine
from tests.support import require

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def cluster():
    require.root()
    require.programs(*boot.PROGRAMS, "mpirun.openmpi", "mpiexec.mpich")
    with boot.running_cluster() as cluster:
        grid_engine.start(cluster)
        scenarios.install_mpi_program(cluster, "openmpi")
        yield cluster


def submit(cluster, text):
    """Run a script as a real job, and return its exit status and its output."""
    cluster.write("job.sh", f"#!/bin/bash\n#$ -S /bin/bash -j y -o /shared/job.out\n{text}\n")
    cluster.write("job.out", "")
    return cluster.run("qsub -sync y job.sh").status, cluster.path("job.out").read_text()


def test_a_library_that_is_exported_where_the_job_never_looks(cluster):
    scenarios.install_split_openmpi(cluster)
    cluster.write("train.py", USES_LIBMPI + STARTED)
    scenarios.append_to_startup_file(cluster, ".bashrc", f"export LD_LIBRARY_PATH={MPIR_DIRECTORY}")
    job = Job(cluster, "mpirun.openmpi python3 train.py", started(4), inside="qsub")

    finding = assert_diagnosed(job, fails_with=MPIR_NOT_FOUND, rule="unreachable-library", subject=MPIR, hosts=BOTH)

    assert_mentions(finding, MPIR_DIRECTORY)


def test_a_rank_variable_that_the_launcher_does_not_set(cluster):
    cluster.write("train.py", READS_PMI)
    job = Job(cluster, "mpirun.openmpi python3 train.py", inside="qsub")
    assert "KeyError" in job.run().stderr

    assert_mentions(assert_finding(job.check(), "missing-rank-variable", hosts=BOTH), "OMPI_COMM_WORLD_RANK")


@pytest.mark.parametrize("launcher", ["mpirun.openmpi", "mpiexec.mpich"])
def test_a_check_in_a_healthy_job_sees_its_hosts(cluster, launcher):
    cluster.write("train.py", STARTED)
    job = Job(cluster, f"{launcher} python3 train.py", started(4), inside="qsub")

    assert_healthy(job)
    assert sorted(job.check()["hosts"]) == list(BOTH)


def test_more_ranks_than_slots_is_found_from_the_login_node(cluster):
    status, output = submit(cluster, "#$ -cwd -pe mpi 2\nmpirun.openmpi -np 4 ./hello")
    assert status and "not enough slots" in output

    report = Job(cluster, "qsub job.sh").check()

    assert [(each["rule"], each["severity"]) for each in report.problems] == [("too-few-slots", "error")]


def test_a_job_starts_in_the_home_directory_without_cwd(cluster):
    cluster.write("train.py", STARTED)
    assert "No such file" in submit(cluster, "#$ -pe mpi 2\nmpirun.openmpi python3 train.py")[1]

    assert [each["rule"] for each in Job(cluster, "qsub job.sh").check().problems] == ["missing-script"]
    assert Job(cluster, "qsub -cwd job.sh").check().problems == []


def test_a_healthy_script_passes_from_the_login_node(cluster):
    text = "#$ -cwd -pe mpi 4\nhosts=$(wc -l <$PE_HOSTFILE)\nmpirun.openmpi -np $NSLOTS ./hello"
    status, output = submit(cluster, text)
    assert status == 0 and all(each in output for each in world(4))

    report = Job(cluster, "qsub job.sh").check()

    assert (report["verdict"], report.problems) == ("pass", [])
    assert cluster.must("qstat") == ""
