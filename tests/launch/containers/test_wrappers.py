"""uv, micromamba, numactl and taskset, for real."""

import os
import shutil

import pytest

from tests.launch.containers.conftest import problems
from tests.support import require
from tests.support.envs import env_path

PROJECT = '[project]\nname = "job"\nversion = "1"\ndependencies = ["absent"]\n'
MICROMAMBA = shutil.which("micromamba")


@pytest.mark.thorough
def test_uv_neither_makes_nor_fills_an_environment(desk):
    desk.write("pyproject.toml", PROJECT)
    desk.write("train.py", "import absent\n")
    desk.write("inline.py", '# /// script\n# dependencies = ["absent"]\n# ///\nimport absent\n')

    assert "run `uv sync` first" in desk.check("uv run train.py").unchecked[0].why
    assert sorted(os.listdir()) == ["inline.py", "pyproject.toml", "train.py"]

    desk.run("uv", "venv", "--offline", "--python", "/usr/bin/python3")
    before = sorted(desk.directory.rglob("*"))
    would_sync, as_it_is = desk.check("uv run train.py"), desk.check("uv -q run --no-sync -m train")

    assert (would_sync.verdict, would_sync.findings) == ("incomplete", [])
    assert problems(as_it_is) == [("missing-package", "absent")]
    assert f"{desk.directory}/.venv/bin/python" in str(as_it_is.findings[0])
    assert "environment of its own" in desk.check("uv run inline.py").unchecked[0].why
    assert sorted(desk.directory.rglob("*")) == before


def test_micromamba_s_environment_is_the_one_that_is_checked(desk, monkeypatch):
    if not MICROMAMBA:
        require.unavailable("not installed: micromamba")
    monkeypatch.setenv("MAMBA_EXE", MICROMAMBA)
    desk.write("train.py", "import tomllib\n")

    report = desk.check(f"micromamba run -p {env_path('python36')} python train.py")

    assert problems(report) == [("missing-package", "tomllib")]
    assert (
        desk.check("micromamba run -n absent python train.py").findings[0].title == "`micromamba run` fails to launch"
    )


@pytest.mark.parametrize(
    ("fits", "fails"), [("taskset -c {cpu}", "taskset -c 9999"), ("numactl -C {cpu}", "numactl -N 999")]
)
def test_a_cpu_or_node_that_the_host_lacks(desk, fits, fails):
    cpu = min(os.sched_getaffinity(0))

    assert problems(desk.check(f"{fits.format(cpu=cpu)} python3 absent.py")) == [("missing-script", "absent.py")]
    assert desk.check(f"env A=1 {fails} python3 -c pass").findings[0].title == f"`{fails.split()[0]}` fails to launch"
