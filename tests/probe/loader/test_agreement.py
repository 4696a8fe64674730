"""A quick part of benchmarks/loader_agreement.py, and real frameworks."""

import os
import subprocess

import pytest

from rankdoctor.probe.loader.process import Process
from tests.probe.loader.agreement import compare_installed, dynamic_programs
from tests.probe.loader.layouts import compare_layout
from tests.probe.loader.workshop import Workshop
from tests.support.envs import env_path


@pytest.mark.parametrize("seed", range(60))
def test_random_layout(shop, seed):
    assert compare_layout(shop, seed, private_etc=os.geteuid() == 0)[1] is None


@pytest.mark.parametrize("seed", range(12))
def test_random_layout_on_aarch64(tmp_path, arm_tools, seed):
    assert compare_layout(Workshop(tmp_path, arm_tools), seed, private_etc=False)[1] is None


@pytest.mark.thorough
def test_every_dynamic_program_in_usr_bin():
    programs = list(dynamic_programs())
    assert "/usr/bin/env" in programs
    assert list(filter(None, map(compare_installed, programs))) == []


@pytest.mark.thorough
def test_the_cuda_build_of_torch():
    env = env_path("torch-cuda")
    (extension,) = map(str, env.glob("lib/python*/site-packages/torch/_C.*.so"))
    script = f"import _ctypes; _ctypes.dlopen({extension!r}); print(open('/proc/self/maps').read())"
    maps = subprocess.run([env / "bin/python", "-c", script], env={}, capture_output=True, text=True, check=True)
    mapped = {line.split()[-1] for line in maps.stdout.splitlines() if "/site-packages/" in line}
    process = Process({}, "/")
    process.start(str(env / "bin/python"))
    outcome = process.dlopen(extension)
    assert (outcome.faults, outcome.unknown) == ([], None)
    assert {each["path"] for each in outcome.libraries if "/site-packages/" in each["path"]} == mapped
