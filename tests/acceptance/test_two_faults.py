"""Two unrelated faults give two findings, and one command that cures both."""

import pytest

from tests.acceptance import scenarios
from tests.acceptance.expect import assert_cured_by, assert_fails
from tests.acceptance.job import Job
from tests.acceptance.launchers import BOTH, openmpi
from tests.acceptance.scenarios import MPIR_DIRECTORY, MPIR_NOT_FOUND, ONE_GPU_EACH, READS_PMI, USES_LIBMPI


def faults(report):
    return {finding["rule"]: finding["hosts"] for finding in report.problems}


@pytest.mark.thorough
def test_the_combined_command_works(cluster):
    scenarios.install_split_openmpi(cluster)
    cluster.write("train.py", USES_LIBMPI + READS_PMI)
    job = Job(cluster, f"{openmpi()} python3 train.py", ONE_GPU_EACH, env={"LD_LIBRARY_PATH": MPIR_DIRECTORY})
    assert_fails(job, f"{MPIR_NOT_FOUND}|KeyError")

    report = job.check()

    assert faults(report) == {"unreachable-library": ["gpu02"], "missing-rank-variable": BOTH}, str(report)
    assert [finding["fixes"][0]["proof"] for finding in report.problems] == ["proven", "proven"], str(report)
    assert_cured_by(job, report["command"])


@pytest.mark.thorough
def test_there_is_no_combined_command_while_one_fault_has_no_cure(cluster):
    cluster.write("train.py", scenarios.USES_KERNELS + READS_PMI)
    job = Job(cluster, f"{openmpi()} python3 train.py", ONE_GPU_EACH)
    assert_fails(job, "libkernels.so.1: cannot open shared object file")

    report = job.check()

    assert faults(report) == {"absent-library": BOTH, "missing-rank-variable": BOTH}, str(report)
    assert report["command"] is None
