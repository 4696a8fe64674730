"""The output that the manual shows is what rankdoctor prints for that fault."""

import shutil
import subprocess
import sys

import pytest

from tests.acceptance import scenarios
from tests.docs.pages import CHECKOUT, assert_shown, sample_command
from tests.support import require


def test_the_diagnosis_in_the_readme(cluster):
    require.programs("mpirun.openmpi")
    scenarios.install_kernels(cluster, "/opt/kernels/lib")
    scenarios.append_to_startup_file(cluster, ".bashrc", "export LD_LIBRARY_PATH=/opt/kernels/lib")
    cluster.write("train.py", scenarios.USES_KERNELS)
    start = "error[unreachable-library]"

    result = cluster.run(sample_command("README.md", start), env={"LD_LIBRARY_PATH": "/opt/kernels/lib"})

    assert_shown("README.md", start, result.stdout)


def test_the_tree_of_libraries(cluster):
    for directory, function in (("app", "halo_exchange"), ("old", "halo_swap")):
        source = f"int {function}(void) {{ return 0; }}"
        scenarios.build(cluster, f"/opt/{directory}/lib/libhalo.so.1", source, "-shared", "-Wl,-soname,libhalo.so.1")
    source = "int halo_exchange(void); int main(void) { return halo_exchange(); }"
    scenarios.build(
        cluster, "/opt/app/bin/solver", source, "/opt/app/lib/libhalo.so.1", "-Wl,-z,now,-rpath,/opt/app/lib"
    )

    result = cluster.run(sample_command("docs/loader.md", "libhalo"))

    assert_shown("docs/loader.md", "libhalo", result.stdout)


@pytest.mark.parametrize(
    ("page", "start", "recording", "name"),
    [
        ("README.md", "error[uncaught-exception]", "srun-torch_exception_2.log", "slurm-4711.out"),
        ("docs/explain.md", "error[gloo-timeout]", "torchrun_hang_2.log", "job.log"),
    ],
)
def test_the_explanation_of_a_log(page, start, recording, name, tmp_path):
    shutil.copy(CHECKOUT / "tests/logs/recorded" / recording, tmp_path / name)

    command = [sys.executable, "-m", "rankdoctor", "explain", name]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert_shown(page, start, result.stdout)
