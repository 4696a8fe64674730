"""The bundled example, under the `mpirun` that `make setup` installs. Needs neither root nor a cluster."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import require

CHECKOUT = Path(__file__).resolve().parents[2]
LAUNCH = ["mpirun", "-n", "2", "python", "train.py"]
CHECK = ["rankdoctor", "check", "--format", "json", "--"]


@pytest.fixture
def run(tmp_path):
    """Run a command in a built copy of the example."""
    require.programs("cc")
    mpi = CHECKOUT / ".build/mpich/bin"
    if not (mpi / "mpirun").exists():
        require.unavailable("the demo's mpirun is not installed: run `make setup`")
    directory = shutil.copytree(
        CHECKOUT / "examples/broken-job", tmp_path / "job", ignore=shutil.ignore_patterns("lib")
    )
    (directory / "lib").mkdir()
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "lib/libkernels.so", "kernels.c"], cwd=directory, check=True)
    env = {"PATH": f"{sys.prefix}/bin:{mpi}:{os.defpath}", "HOME": str(tmp_path)}
    return lambda argv: subprocess.run(argv, cwd=directory, env=env, capture_output=True, text=True, timeout=150)


def test_the_example_has_two_faults_and_one_command_cures_both(run):
    assert "libkernels.so: cannot open shared object file" in run(LAUNCH).stderr

    checked = run([*CHECK, *LAUNCH])

    assert checked.returncode == 1, checked.stdout + checked.stderr
    report = json.loads(checked.stdout)
    assert {finding["rule"] for finding in report["findings"]} == {
        "unreachable-library",
        "missing-rank-variable",
    }
    cured = run(report["command"])
    assert sorted(cured.stdout.splitlines()) == [
        "rank 0 of 2 takes 51 samples",
        "rank 1 of 2 takes 50 samples",
    ]
    assert run([*CHECK, *report["command"]]).returncode == 0
