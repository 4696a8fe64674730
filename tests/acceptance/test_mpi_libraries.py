"""Ranks that load different MPI libraries, and the hwloc that is suspected of breaking Open MPI."""

import pytest

from tests.acceptance import scenarios
from tests.acceptance.expect import assert_checks_clean, assert_fails, assert_finding, assert_mentions, assert_works
from tests.acceptance.job import Job, world
from tests.cluster.seed import HOME
from tests.support.envs import env_path

LAUNCH = "mpirun.openmpi -H gpu01,gpu02"
MEETS = scenarios.MPI_C.replace("    printf", "    MPI_Barrier(MPI_COMM_WORLD);\n    printf")


def hello(cluster, other=None, source=scenarios.MPI_C):
    """Debian's Open MPI launches its own program, which on gpu02 loads the `other` build."""
    scenarios.build(cluster, "hello", source, compiler="mpicc.openmpi")
    if other:
        # The daemon's libraries stay as they are.
        cluster.write("/opt/site/.keep", "", hosts=["gpu02"])
        cluster.as_root(["ln", "-s", env_path(other) / "lib", "/opt/site/lib"], ["gpu02"])
    return Job(cluster, f"{LAUNCH} -x LD_LIBRARY_PATH=/opt/site/lib ./hello", world(2))


def install_hwloc(cluster, file, version):
    """A stand-in with the name and the version string of an old hwloc."""
    source = f'const char *hwloc_version(void) {{ return "\\0{version}"; }}'
    scenarios.build(cluster, f"/usr/local/lib/{file}", source, "-shared", "-fPIC", hosts=["gpu02"])
    cluster.as_root(["ln", "-sf", file, "/usr/local/lib/libhwloc.so.5"], ["gpu02"])


@pytest.mark.thorough
def test_libraries_that_cannot_reach_each_other(cluster):
    job = hello(cluster, "openmpi314", MEETS)
    assert_fails(job, "unable to reach each other")

    report = job.check()

    assert len(report.problems) == 1, str(report)
    assert_mentions(assert_finding(report, "mixed-mpi", hosts=["gpu02"]), "Open MPI 3.1.4", "Open MPI 4.1.4")


@pytest.mark.thorough
def test_they_are_only_a_warning_for_a_program_that_never_communicates(cluster):
    job = hello(cluster, "openmpi314")
    assert_works(job)

    assert_finding(job.check(), "mixed-mpi", hosts=["gpu02"], severity="warning")


@pytest.mark.thorough
def test_equal_versions_that_were_built_otherwise_are_a_note(cluster):
    job = hello(cluster, "openmpi414")
    assert_works(job)

    notes = assert_checks_clean(job)["findings"]

    assert [(each["rule"], each["hosts"]) for each in notes] == [("mixed-mpi", ["gpu02"])]
    assert_mentions(notes[0], "built-in hwloc201", "external hwloc 2.9.0")


@pytest.mark.thorough
def test_a_host_whose_library_cannot_be_read_is_not_compared(cluster):
    job = hello(cluster, "openmpi314")
    scenarios.remove_python(cluster, "gpu02")

    report = job.check()

    assert (report["findings"], report.unexamined_hosts) == ([], {"gpu02"}), str(report)


@pytest.mark.thorough
def test_the_suspected_hwloc(cluster):
    job = hello(cluster)
    install_hwloc(cluster, "libhwloc.so.5.7.0", "1.11.3")
    assert assert_checks_clean(job)["findings"] == []

    install_hwloc(cluster, "libhwloc.so.5.6.8", "1.11.2")
    notes = assert_checks_clean(job)["findings"]
    assert [(each["rule"], each["hosts"]) for each in notes] == [("suspect-hwloc", ["gpu02"])]

    cluster.write(f"{HOME}/.bashrc", "export LD_PRELOAD=/usr/local/lib/libhwloc.so.5\n", hosts=["gpu02"])
    finding = assert_finding(job.check(), "suspect-hwloc", hosts=["gpu02"], severity="warning")
    assert finding["confidence"] == "possible"
    assert_mentions(finding, "reported suspect", "not confirmed")


@pytest.mark.thorough
def test_an_hwloc_on_a_host_that_cannot_be_read_is_not_suspected(cluster):
    job = hello(cluster)
    install_hwloc(cluster, "libhwloc.so.5.6.8", "1.11.2")
    scenarios.remove_python(cluster, "gpu02")

    report = job.check()

    assert (report["findings"], report.unexamined_hosts) == ([], {"gpu02"}), str(report)
