"""Runs `rankdoctor` on this machine, in a directory of the test's own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.acceptance.job import VERDICTS, Report
from tests.support import require

OFFLINE = {"SLURM_CONF": os.devnull, "RES_OPTIONS": "attempts:0"}
"""Keeps programs that run outside the test cluster from asking this machine's Slurm controller and name servers."""


def make_empty_venv(path):
    """Make a virtual environment with no packages, and return its `python`.

    A job under test must not see the packages of the interpreter that runs the tests: their `.pth` files import
    modules at start-up, which changes what the job does.
    """
    base = Path(sys.executable).resolve()
    python = path / "bin/python"
    (path / "lib/python{}.{}/site-packages".format(*sys.version_info)).mkdir(parents=True)
    python.parent.mkdir()
    python.symlink_to(base)
    (path / "pyvenv.cfg").write_text(f"home = {base.parent}\ninclude-system-site-packages = false\n")
    return python


class Directory:
    def __init__(self, path):
        self.path = path
        self.python = make_empty_venv(path.with_name(f"{path.name}-venv"))
        search_path = f"{path}/bin:{self.python.parent}:/usr/bin:/bin"
        self.env = {"PATH": search_path, "HOME": str(path), "SHELL": "/bin/bash", "LANG": "C.UTF-8", **OFFLINE}
        (path / "bin").mkdir()

    def write(self, name, text, mode=0o644):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        file.chmod(mode)
        return file

    def compile(self, name, source, *flags):
        require.programs("cc")
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            ["cc", "-o", name, "-xc", "-", "-xnone", *flags], input=source.encode(), cwd=self.path, check=True
        )

    def library(self, name, source, *flags, soname=None):
        self.compile(name, source, "-shared", "-fPIC", f"-Wl,-soname,{soname or Path(name).name}", *flags)

    def run(self, *argv, **env):
        return subprocess.run(
            argv, cwd=self.path, env=self.env | env, capture_output=True, errors="replace", stdin=subprocess.DEVNULL
        )

    def rankdoctor(self, *argv, **env):
        return self.run(sys.executable, "-m", "rankdoctor", *argv, **env)

    def check(self, *command, options=(), **env):
        result = self.rankdoctor("check", "--format", "json", *options, "--", *command, **env)
        assert result.returncode in VERDICTS, result.stderr
        report = Report(json.loads(result.stdout))
        assert report["verdict"] == VERDICTS[result.returncode]
        return report

    def files(self):
        return {path: path.read_bytes() if path.is_file() else None for path in self.path.rglob("*")}


@pytest.fixture
def here(tmp_path):
    # One level down, so that a search of the directories beside it meets no other test's files.
    (tmp_path / "job").mkdir()
    return Directory(tmp_path / "job")


def rules_of(report):
    return [(finding["rule"], finding["severity"]) for finding in report["findings"]]
