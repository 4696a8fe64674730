"""Hosts that differ in what a job depends on are named, with no earlier snapshot."""

import pytest

from tests.acceptance.expect import assert_finding, assert_mentions
from tests.acceptance.job import Job
from tests.acceptance.launchers import mpich

LIMITS = "ulimit -s 1024\n"


def install_widget(cluster, versions):
    cluster.as_root("python3 -m venv --without-pip /opt/env")
    site = cluster.must("echo /opt/env/lib/python3*/site-packages").strip()
    for host, version in versions.items():
        cluster.write(f"{site}/widget/__init__.py", "", hosts=[host])
        cluster.write(f"{site}/widget-{version}.dist-info/METADATA", "Name: widget\n", hosts=[host])


def test_a_package_and_a_file_of_the_jobs_own_differ_on_one_host(make_cluster):
    cluster = make_cluster(3)
    install_widget(cluster, {"gpu01": "1.0", "gpu02": "2.0", "gpu03": "1.0"})
    cluster.write("/opt/job/train.py", "import widget, model\n")
    cluster.write("/opt/job/model.py", "LAYERS = 2\n")
    cluster.write("/opt/job/model.py", "LAYERS = 3\n", hosts=["gpu02"])
    program = "/opt/env/bin/python /opt/job/train.py"
    launcher = mpich().split()[0]

    for job in (
        Job(cluster, f"{launcher} -hosts gpu01,gpu02,gpu03 -n 3 {program}"),
        Job(cluster, program, options=("--hosts", "gpu[01-03]")),
    ):
        report = job.check()

        finding = assert_finding(report, "odd-host", hosts=["gpu02"], severity="warning")
        assert_mentions(finding, "version of widget is 2.0, and 1.0 on 2 of the 3 hosts", "/opt/job/model.py")
        assert report["exclude"] == "gpu02"


@pytest.mark.parametrize("by_launcher", [False, True])
def test_a_file_system_that_is_not_mounted_and_a_small_stack(cluster, by_launcher):
    cluster.as_root("mkdir -p /apps/data; touch /apps/data/mesh", ["gpu01"])
    cluster.as_root("mkdir /apps", ["gpu02"])
    cluster.write("/home/alice/.bashrc", LIMITS, hosts=["gpu02"])
    job = (
        Job(cluster, f"{mpich()} cat /apps/data/mesh")
        if by_launcher
        else Job(cluster, "", options=("--hosts", "gpu0[1-2]"))
    )

    finding = assert_finding(job.check(), "odd-host", hosts=["gpu02"], severity="warning")

    assert_mentions(finding, "`/apps` is empty, and populated on 1 of the 2 hosts", "stack size is 1048576")


def test_a_limit_that_only_the_launchers_shell_has_raised_is_no_drift(cluster):
    report = Job(cluster, f"bash -c 'ulimit -S -n 2000; {mpich()} true'").check()

    assert report["findings"] == []
