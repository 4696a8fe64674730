"""A directory in which to build stand-in drivers, and to check jobs against them in this process."""

import os
import subprocess
from pathlib import Path

import pytest

from rankdoctor.commands.check import Options, check
from tests.support import envs, require


class Bench:
    def __init__(self, directory, monkeypatch):
        self.directory, self._monkeypatch = directory, monkeypatch

    def compile(self, path, source, *flags):
        path = self.directory / path
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["gcc", "-xc", "-", "-xnone", "-o", path, *flags], input=source, text=True, check=True)
        return path

    def library(self, path, soname, source="", *flags):
        """A shared library, with the link by which its soname finds it."""
        path = self.compile(path, source, "-shared", "-fPIC", f"-Wl,-soname,{soname}", *flags)
        if path.name != soname:
            (path.parent / soname).symlink_to(path.name)
        return path

    def driver(self, directory="driver", cuda=13000, gpus=2, arch=90, result=0, nvml=0):
        """The directory of a driver. `result` is that of cuInit; -1 hangs and -2 dies."""
        macros = {"CUDA": cuda, "GPUS": gpus, "ARCH": arch, "RESULT": result, "NVML": nvml}
        source, flags = Path(__file__).with_name("driver.c").read_text(), [f"-D{k}={v}" for k, v in macros.items()]
        self.library(f"{directory}/libnvidia-ml.so.1", "libnvidia-ml.so.1", source, *flags)
        return self.library(f"{directory}/libcuda.so.1", "libcuda.so.1", source, *flags).parent

    def hip(self, gpus=2, gfx="gfx90a:sramecc+:xnack-", result=0):
        """A stand-in for AMD's runtime, on a machine with such GPUs."""
        flags = [f"-DGPUS={gpus}", f'-DGFX="{gfx}"', f"-DRESULT={result}"]
        source = Path(__file__).with_name("hip.c").read_text()
        return self.library("rocm/libamdhip64.so.6", "libamdhip64.so.6", source, *flags)

    def check(self, *command, path=(), seconds=120, deep=False, **env):
        with self._monkeypatch.context() as patch:
            for name, value in {"LD_LIBRARY_PATH": os.pathsep.join(map(str, path)), **env}.items():
                patch.setenv(name, str(value))
            return check(tuple(map(str, command)), Options(seconds=seconds, deep=deep))

    def script(self, *lines):
        (self.directory / "train.py").write_text("\n".join(["import os, torch", *lines, ""]))
        return "train.py"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    require.programs("gcc")
    monkeypatch.chdir(tmp_path)
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    return Bench(tmp_path, monkeypatch)


@pytest.fixture
def python():
    return envs.env_path("torch-cuda") / "bin/python"


def found(report):
    return [(each.rule, each.severity) for each in report.findings]


def passed(report, words):
    return any(words in each.what for each in report.passed)


def unchecked(report, words):
    return any(words in f"{each.what}: {each.why}" for each in report.unchecked)
