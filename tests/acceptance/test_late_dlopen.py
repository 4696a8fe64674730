"""libnccl.so is found, late, but it was built for another CUDA than the one on the path."""

from dataclasses import replace

import pytest

from tests.acceptance import scenarios
from tests.acceptance.expect import assert_diagnosed, assert_finding, assert_healthy, assert_mentions, assert_works
from tests.acceptance.job import Job, started
from tests.acceptance.launchers import BOTH, mpich

TRAIN = f"""\
import ctypes


def join_other_ranks():
    version = ctypes.c_int()
    ctypes.CDLL("libnccl.so").ncclGetVersion(ctypes.byref(version))


join_other_ranks()
{scenarios.STARTED}"""
NEEDS_CUDA_11 = {
    "fails_with": "libcudart.so.11.0: cannot open shared object file",
    "subject": "libcudart.so.11.0",
    "hosts": BOTH,
}


@pytest.fixture
def job_with(cluster):
    def job(cuda, script=TRAIN):
        cluster.write("train.py", script)
        path = f"/opt/nccl/lib:/usr/local/cuda-{cuda}/lib64"
        return Job(cluster, f"{mpich()} python3 train.py", started(4), env={"LD_LIBRARY_PATH": path})

    return job


@pytest.mark.thorough
def test_with_the_matching_runtime_installed_the_fix_is_proven(cluster, job_with):
    scenarios.install_nccl(cluster, "11.8", "12.9")

    finding = assert_diagnosed(job_with("12.9"), rule="unreachable-library", **NEEDS_CUDA_11)

    assert_mentions(finding, "libnccl.so", "/usr/local/cuda-11.8/lib64")


def test_with_no_matching_runtime_the_fix_is_advice(cluster, job_with):
    scenarios.install_nccl(cluster, "12.9")

    finding = assert_diagnosed(job_with("12.9"), rule="mismatched-runtime", proof="untested", **NEEDS_CUDA_11)

    assert_mentions(finding, "libnccl.so", "libcudart.so.12")
    assert not [fix for fix in finding["fixes"] if "ln -s" in fix["title"]]


def test_the_matching_runtime_on_the_path_is_no_fault(cluster, job_with):
    scenarios.install_nccl(cluster, "11.8", "12.9")

    assert_healthy(job_with("11.8"))


@pytest.mark.thorough
def test_a_framework_that_opens_nccl_only_for_several_ranks(cluster, job_with):
    scenarios.install_nccl(cluster, "12.9")
    scenarios.install_small_paddle(cluster)
    script = 'import os\nimport paddle\n\nif "PMI_RANK" in os.environ:\n    paddle.init_parallel_env()\n'
    several = job_with("12.9", script + scenarios.STARTED)
    alone = replace(several, command="python3 train.py", prints=started(1))
    assert_works(alone)

    assert_diagnosed(several, rule="mismatched-runtime", proof="untested", **NEEDS_CUDA_11)
    assert_finding(alone.check(), "mismatched-runtime", hosts=["gpu01"], severity="warning")
