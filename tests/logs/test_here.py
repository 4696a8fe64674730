"""`--here` and `--job`."""

import os
import socket
import subprocess
import sys
import venv

import pytest

from tests.logs.support import MISSING, command, reported, traceback
from tests.support import require

JOB = """#!/bin/bash
#SBATCH --nodes=2
#SBATCH --time=00:10:00
# mpirun was here, with LD_LIBRARY_PATH
export LD_LIBRARY_PATH=/opt/cuda/lib64:$LD_LIBRARY_PATH
export NCCL_SOCKET_IFNAME=eth0
srun {}
"""


@pytest.fixture(autouse=True)
def _in_a_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


@pytest.fixture
def library(tmp_path):
    require.programs("gcc")
    (tmp_path / "lib").mkdir()
    build = ["gcc", "-xc", "-", "-shared", "-Wl,-soname,libhalo.so.1", "-o", "lib/libhalo.so.1"]
    subprocess.run(build, input=b"int halo() { return 0; }", check=True)
    return tmp_path / "lib"


def here(log):
    report = reported("--here", "-", stdin=log)
    return report["findings"][0], report


def notes(finding):
    return " ".join(each["text"] for each in finding["evidence"])


def test_a_missing_library_becomes_a_proven_fix(library):
    source = b"int halo(); int main() { return halo(); }"
    subprocess.run(["gcc", "-xc", "-", "-xnone", "lib/libhalo.so.1", "-o", "solver"], input=source, check=True)

    finding, _ = here(subprocess.run(["./solver"], capture_output=True).stderr)

    assert (finding["rule"], finding["fixes"][0]["proof"]) == ("unreachable-library", "proven")
    assert str(library) in notes(finding)
    assert subprocess.run(finding["fixes"][0]["command"]).returncode == 0


@pytest.mark.thorough
def test_a_library_that_only_this_shell_finds(library, monkeypatch):
    failed = subprocess.run([sys.executable, "-c", "import ctypes; ctypes.CDLL('libhalo.so.1')"], capture_output=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library))

    finding, _ = here(failed.stderr)

    assert finding["rule"] == "unreachable-library"
    assert "only without this shell's `LD_LIBRARY_PATH`" in notes(finding)


def test_an_environment_that_is_layered_on_another_is_tested_with_its_own_python(tmp_path, monkeypatch):
    for name in ("base", "top"):
        venv.create(tmp_path / name, symlinks=True)
    base, top = (next(tmp_path.glob(f"{name}/lib/*/site-packages")) for name in ("base", "top"))
    (top / "base.pth").write_text(str(base))
    (top / "widget").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/top/bin:{os.environ['PATH']}")

    finding, _ = here(traceback("ModuleNotFoundError: No module named 'widget.newer'", path=base / "frame.py"))

    assert "`python -c 'import widget.newer'`" in notes(finding) and "base/bin" not in notes(finding)


def test_a_port_is_tried():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        log = f"RuntimeError: The server socket has failed to bind to [::]:{port} (errno: 98 - Address already in use)."
        finding, _ = here(log)

    assert (finding["rule"], finding["severity"]) == ("unavailable-port", "error")
    assert f"process {os.getpid()}" in notes(finding)
    assert "does not show it on this machine" in notes(here(log)[0])


def test_an_interface_and_a_variable_are_tried(monkeypatch):
    monkeypatch.setenv("DATA_DIR", "/data")
    interface, _ = here("RuntimeError: [enforce fail at device.cc:83] ifa != nullptr. Unable to find address for: no7")
    variable, _ = here(traceback("KeyError: 'DATA_DIR'", code="os.environ['DATA_DIR']"))

    assert (interface["rule"], "`lo`" in notes(interface)) == ("unmatched-interface", True)
    assert "`DATA_DIR` is set, so it did not reach the rank" in notes(variable)


def test_nothing_that_a_log_names_is_run(tmp_path):
    for name in ("env/bin/python3", "solver"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "train.py").write_text("open('ran', 'w')")
    log = (
        traceback(
            "./solver: error while loading shared libraries: libx.so.1: cannot open shared object file $(touch ran)",
            path=tmp_path / "train.py",
            code="import train; open('ran', 'w')",
        )
        + f"failed (exitcode: 1) local_rank: 0 (pid: 7) of binary: {tmp_path}/env/bin/python3\n"
    )

    _, report = here(log)

    assert not (tmp_path / "ran").exists()
    assert [each["what"] for each in report["unchecked"]] == [f"{tmp_path}/env/bin/python3, which the log names"]


@pytest.mark.parametrize(
    ("log", "line"),
    [
        (MISSING, 5),
        ("slurmstepd: error: *** JOB 12 ON gpu01 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***", 3),
        ("srun: error: gpu02: task 3: Segmentation fault", 7),
    ],
)
def test_the_cause_is_tied_to_a_line(tmp_path, log, line):
    (tmp_path / "job.sbatch").write_text(JOB.format("python train.py"))

    location = reported("--job", "job.sbatch", "-", stdin=log)["findings"][0]["location"]

    assert (location["path"], location["line"]) == ("job.sbatch", line)


def test_what_lint_finds_on_the_same_subject_is_used(tmp_path):
    (tmp_path / "job.sbatch").write_text(JOB.format("--mpi=pmix python train.py"))
    (tmp_path / "train.py").write_text("import os\nrank = os.environ['PMI_RANK']\n")

    finding = reported("--job", "job.sbatch", "-", stdin="KeyError: 'PMI_RANK'")["findings"][0]

    assert "is at fault by `missing-rank-variable`" in notes(finding)
    assert command("--job", "absent.sbatch", "-", stdin=MISSING).exit_code == 2
