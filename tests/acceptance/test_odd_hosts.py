"""Hosts that are old, bare, locked, dead or hung."""

import pytest

from tests.acceptance import scenarios
from tests.acceptance.expect import assert_diagnosed, assert_finding, assert_healthy, assert_works
from tests.acceptance.job import Job, started, world
from tests.acceptance.launchers import BOTH, mpich, openmpi
from tests.acceptance.scenarios import MPIR, MPIR_DIRECTORY, MPIR_NOT_FOUND, STARTED
from tests.cluster.seed import HOME
from tests.support import require
from tests.support.envs import env_path

UNREACHABLE = {"rule": "unreachable-host", "hosts": ["gpu02"], "proof": None}


def ssh():
    return "ssh gpu02"


@pytest.mark.thorough
def test_a_node_with_only_python_36(cluster):
    scenarios.remove_python(cluster, "gpu02")
    cluster.as_root(["ln", "-s", env_path("python36") / "bin/python3.6", "/usr/bin/python3"], ["gpu02"])
    assert cluster.must("ssh gpu02 python3 -V").startswith("Python 3.6.")
    scenarios.install_split_openmpi(cluster)
    cluster.write("train.py", scenarios.USES_LIBMPI + STARTED)
    job = Job(cluster, f"{openmpi()} python3 train.py", started(4), env={"LD_LIBRARY_PATH": MPIR_DIRECTORY})

    assert_diagnosed(job, fails_with=MPIR_NOT_FOUND, rule="unreachable-library", subject=MPIR, hosts=["gpu02"])


def test_a_native_program_on_a_node_with_no_python_is_not_fully_checked(cluster):
    scenarios.install_mpi_program(cluster, "mpich")
    scenarios.remove_python(cluster, "gpu02")
    job = Job(cluster, f"{mpich()} ./hello", world(4))
    assert_works(job)

    report = job.check()

    assert (report["verdict"], report.problems, report.unexamined_hosts) == ("incomplete", [], {"gpu02"}), str(report)


def test_a_script_on_a_node_with_no_python(cluster):
    cluster.write("train.py", STARTED)
    scenarios.remove_python(cluster, "gpu02")
    job = Job(cluster, f"{openmpi()} python3 train.py", started(4))

    assert_diagnosed(
        job,
        fails_with="unable to find the specified executable",
        rule="missing-program",
        hosts=["gpu02"],
        proof=None,
    )


def test_a_login_banner_and_a_poisoned_pythonpath_do_not_upset_the_probe(cluster):
    scenarios.install_mpi_program(cluster, "openmpi")
    for module in ("json", "base64", "zlib", "sitecustomize"):
        cluster.write(f"/opt/poison/{module}.py", "raise SystemExit('poisoned')\n")
    cluster.write(
        f"{HOME}/.bashrc",
        "printf 'Welcome {to the} cluster'\nexport PYTHONPATH=/opt/poison\n",
        hosts=["gpu02"],
    )

    assert_healthy(Job(cluster, "ssh gpu02 /shared/hello", world(1)))


@pytest.mark.parametrize("launcher", [ssh, openmpi])
def test_a_dead_host(cluster, launcher):
    cluster.kill_sshd("gpu02")

    assert_diagnosed(Job(cluster, f"{launcher()} true"), fails_with="Connection refused", **UNREACHABLE)


def test_a_host_that_refuses_the_key(cluster):
    cluster.write(f"{HOME}/.ssh/authorized_keys", "", hosts=["gpu02"])

    assert_diagnosed(Job(cluster, f"{openmpi()} true"), fails_with="Permission denied", **UNREACHABLE)


def test_a_host_whose_name_is_unknown(cluster):
    cluster.as_root("sed -i /gpu02/d /etc/hosts", ["gpu01"])

    assert_diagnosed(Job(cluster, f"{openmpi()} true"), fails_with="Could not resolve hostname", **UNREACHABLE)


@pytest.mark.parametrize("launcher", [ssh, openmpi, mpich])
@pytest.mark.thorough_variants
def test_a_hung_host_ends_the_check_at_its_timeout(cluster, launcher):
    cluster.freeze_sshd("gpu02")

    # Far beyond the 5 s asked for, and far short of the default.
    report = Job(cluster, f"{launcher()} true", options=("--timeout", "5")).check(timeout=45)

    if report.problems:
        assert_finding(report, "unreachable-host", hosts=["gpu02"])
    else:
        assert report["verdict"] == "incomplete", str(report)
        assert "gpu02" in report.unexamined_hosts, str(report)


@pytest.mark.thorough
def test_a_launch_that_fails_for_a_reason_of_its_own_is_quoted(cluster):
    job = Job(cluster, f"{openmpi()} --mca plm no_such_component true")
    assert "no_such_component" in job.run().stderr

    report = job.check()

    assert [finding["rule"] for finding in report.problems] == ["failed-launch"], str(report)
    assert set(report.problems[0]["hosts"]) <= set(BOTH)
    assert report["verdict"] == "fail"


@pytest.mark.thorough
def test_a_directory_that_open_mpi_does_without_does_not_hide_a_failed_launch(cluster):
    require.programs("mpirun.openmpi")
    cluster.write("/home/alice/run/train.py", "", hosts=["gpu01"])
    job = Job(cluster, "mpirun.openmpi --mca plm nonsense -H gpu01,gpu02 python3 -c pass", cwd="/home/alice/run")
    assert job.run().status != 0

    assert_finding(job.check(), "failed-launch", hosts=[])
