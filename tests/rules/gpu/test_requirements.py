"""What a job that uses a GPU needs besides a driver that starts: a torch for GPUs, NVML, and a GPU for `torchrun`."""

import subprocess

import pytest

from tests.rules.gpu.conftest import found, unchecked
from tests.support import envs

NCCL = ("import torch.distributed as dist", "dist.init_process_group('nccl')")
FALLS_BACK = "torch.ones(1).to('cuda' if torch.cuda.is_available() else 'cpu')"


@pytest.fixture
def cpu_python():
    return envs.env_path("torch-cpu") / "bin/python"


@pytest.mark.parametrize(
    ("lines", "findings"),
    [
        (NCCL, [("wrong-gpu-build", "error")]),
        (["torch.ones(1).cuda()"], [("wrong-gpu-build", "error")]),
        ([FALLS_BACK], []),
    ],
)
def test_a_torch_for_the_cpu(bench, cpu_python, lines, findings):
    assert found(bench.check(cpu_python.with_name("torchrun"), bench.script(*lines))) == findings


@pytest.mark.thorough
def test_a_torch_for_the_cpu_really_fails(bench, cpu_python):
    ran = subprocess.run([cpu_python, bench.script("torch.ones(1).cuda()")], capture_output=True, text=True)
    assert "Torch not compiled with CUDA enabled" in ran.stderr


def test_a_package_that_redirects_cuda_to_another_accelerator(bench, cpu_python):
    (bench.directory / "torch_npu.py").touch()
    assert not found(bench.check(cpu_python, bench.script("import torch_npu", "torch.ones(1).cuda()")))


def test_a_torch_for_rocm_is_not_one_for_the_cpu(bench):
    libraries = [bench.hip(), *(bench.library(f"torch/lib/{n}", n) for n in ("libtorch_cpu.so", "libtorch_hip.so"))]
    flags = ["-Wl,--no-as-needed", *libraries, f"-Wl,-rpath,$ORIGIN:{libraries[0].parent}"]
    bench.library("site/torch/lib/libtorch_global_deps.so", "libtorch_global_deps.so", "", *flags)
    for library in libraries[1:]:
        library.rename(bench.directory / "site/torch/lib" / library.name)
    (bench.directory / "site/torch/__init__.py").touch()
    (bench.directory / "site/torch/version.py").write_text("cuda = None\nhip = '6.3'\n")
    command = (envs.SYSTEM_PYTHON, bench.script("torch.cuda.set_device(1)"))
    assert not found(bench.check(*command, PYTHONPATH="site"))
    report = bench.check(*command, PYTHONPATH="site", ROCR_VISIBLE_DEVICES="1")
    assert found(report) == [("too-few-gpus", "error")] and "ROCR_VISIBLE_DEVICES" in str(report.findings[0])


@pytest.mark.parametrize(("nvml", "rule"), [(None, "failed-driver"), (9, "failed-driver"), (18, "mismatched-driver")])
@pytest.mark.thorough_variants
def test_nccl_needs_nvml(bench, python, nvml, rule):
    driver = bench.driver(nvml=nvml or 0)
    if nvml is None:
        (driver / "libnvidia-ml.so.1").unlink()
    report = bench.check(python.with_name("torchrun"), "--nproc-per-node=2", bench.script(*NCCL), path=[driver])
    assert (rule, "error") in found(report)
    report = bench.check(python, bench.script("torch.ones(1).cuda()"), path=[driver])
    assert "error" not in dict(found(report)).values()


@pytest.mark.parametrize(
    ("count", "env", "verdict"),
    [
        ("gpu", {"SLURMD_NODENAME": "gpu01"}, "fail"),
        ("gpu", {}, "incomplete"),
        ("auto", {"SLURMD_NODENAME": "a"}, "pass"),
    ],
)
def test_torchrun_for_each_gpu_where_there_is_none(bench, python, count, env, verdict):
    report = bench.check(python.with_name("torchrun"), f"--nproc-per-node={count}", bench.script(), **env)
    assert report.verdict == verdict
    assert (("no-visible-gpu", "error") in found(report)) == (verdict == "fail")
    assert unchecked(report, "cannot start here") == (verdict == "incomplete")
