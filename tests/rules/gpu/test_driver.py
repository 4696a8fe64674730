"""Stand-in drivers under real CUDA runtimes."""

import json
import subprocess
import sys

import pytest

from rankdoctor.collect.live.collector import LiveCollector
from rankdoctor.probe.context import Context
from rankdoctor.probe.gpu import driver as gpu_driver
from tests.rules.gpu.conftest import found, passed, unchecked
from tests.support import envs, require

COUNT = "int cudaGetDeviceCount(int *); int main(void) { int n; return cudaGetDeviceCount(&n); }"


@pytest.fixture
def app(bench):
    """A program on the real CUDA 12.9 runtime, which exits with that runtime's error."""
    directory = envs.env_path("nccl") / "cuda12/nvidia/cuda_runtime/lib"
    return bench.compile("app", COUNT, directory / "libcudart.so.12", f"-Wl,-rpath,{directory}")


def test_with_no_gpu_a_cuda_torch_is_healthy_and_costs_no_second_round(bench, python, monkeypatch):
    asked = []
    monkeypatch.setattr(LiveCollector, "ask", lambda _, needs: asked.extend(needs) or {})
    report = bench.check(python, "-c", "import torch")
    assert (report.verdict, found(report), asked) == ("pass", [], [])
    assert unchecked(report, "shows no GPU")


@pytest.mark.parametrize(("variable", "directory"), [("CUDA_HOME", "compat"), ("CONDA_PREFIX", "cuda-compat")])
@pytest.mark.thorough_variants
def test_an_old_driver_is_mended_by_a_compatibility_package(bench, app, variable, directory):
    old, compat = bench.driver(cuda=11080), bench.driver(f"cuda/{directory}", cuda=12090)
    assert subprocess.run([app], env={"LD_LIBRARY_PATH": str(old)}).returncode == 35
    report = bench.check(app, path=[old], **{variable: compat.parent})
    assert found(report) == [("outdated-driver", "error")]
    assert f"LD_LIBRARY_PATH={compat}:{old}" in report.command


def test_a_compatibility_package_that_a_line_which_is_not_run_may_turn_on(bench, app):
    old, compat = bench.driver(cuda=11080), bench.driver("cuda/compat", cuda=12090)
    text = f'eval "$(./choose-driver)"; {app}'
    report = bench.check("bash", "-c", text, path=[old], CUDA_HOME=compat.parent)
    assert (report.verdict, found(report)) == ("incomplete", [])
    assert unchecked(report, f"unless it loads `{compat}/libcuda.so.1`")


def test_the_driver_is_not_let_write_the_jobs_log(bench):
    assert passed(bench.check(path=[bench.driver()], CUDA_LOG_FILE="cuda.log"), "driver starts")
    assert not (bench.directory / "cuda.log").exists()


@pytest.mark.parametrize(("cuda", "findings"), [(12020, [("outdated-driver", "note")]), (13000, [])])
def test_a_driver_of_the_same_major_or_later_will_do(bench, app, cuda, findings):
    assert found(bench.check(app, path=[bench.driver(cuda=cuda)])) == findings


def test_a_driver_that_gives_no_version(bench, app):
    report = bench.check(app, path=[bench.driver(cuda=0)])
    assert not found(report) and unchecked(report, "driver's version")


@pytest.mark.parametrize(
    ("line", "findings"),
    [
        ("torch.ones(1).cuda()", [("outdated-driver", "error")]),
        ("torch.ones(1).to('cuda' if torch.cuda.is_available() else 'cpu')", [("outdated-driver", "warning")]),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", []),
    ],
)
def test_the_harm_follows_the_jobs_need_of_a_gpu(bench, python, line, findings):
    assert found(bench.check(python, bench.script(line), path=[bench.driver(cuda=12080)])) == findings


def test_a_stub_that_hides_the_driver(bench, app):
    stubs, real = bench.driver("stubs", result=34), bench.driver()
    report = bench.check(app, path=[stubs, real])
    assert found(report) == [("stub-driver", "error")]
    assert f"LD_LIBRARY_PATH={real}" in report.command
    assert found(bench.check(app, path=[real, stubs])) == [("broken-search-path", "warning")]


@pytest.mark.parametrize(
    ("driver", "findings"),
    [
        ({"result": 802}, [("unready-fabric", "error")]),
        ({"result": 803}, [("mismatched-driver", "error")]),
        ({"result": 804}, [("mismatched-driver", "error")]),
        ({"nvml": 18}, [("mismatched-driver", "warning")]),
        ({"gpus": 0}, []),
        ({"result": 999}, []),
        ({}, []),
    ],
)
def test_a_check_with_no_command_asks_the_driver(bench, driver, findings):
    report = bench.check(path=[bench.driver(**driver)])
    assert found(report) == findings
    assert passed(report, "driver starts") == (not {"result", "gpus"} & set(driver))


def test_a_program_without_cuda_does_not_mind_a_broken_driver(bench):
    plain = bench.compile("plain", "int main(void) {}")
    assert found(bench.check(plain, path=[bench.driver(result=802)])) == []


@pytest.mark.parametrize(("result", "why"), [(-1, "GPU driver: no answer in"), (-2, "status 9")])
@pytest.mark.thorough_variants
def test_a_driver_that_hangs_or_dies_leaves_the_check_incomplete(bench, app, result, why):
    report = bench.check(app, path=[bench.driver(result=result)], seconds=8)
    assert (report.verdict, found(report)) == ("incomplete", [])
    assert unchecked(report, why)


def test_a_driver_that_starts_and_then_hangs_has_not_said_that_there_is_no_gpu(bench):
    context = Context({"seconds": 0.6}, [], {"STAND_IN_STALLS": "1"}, "/")
    driver = gpu_driver.ask(context, str(bench.driver() / "libcuda.so.1"), None, [])
    assert driver["result"] is None and driver["trouble"].startswith("no answer")


def test_a_script_that_hides_the_only_gpu(bench, python):
    script = bench.script("os.environ['CUDA_VISIBLE_DEVICES'] = '1'", "torch.ones(1, device='cuda')")
    assert found(bench.check(python, script, path=[bench.driver(gpus=1)])) == [("no-visible-gpu", "error")]
    assert found(bench.check(python, script, path=[bench.driver("two", gpus=2)])) == []


@pytest.mark.parametrize(
    ("release", "result", "rules"),
    [
        ("550.90.07", 100, ["mismatched-driver"]),
        ("570.124.06", 100, []),
        ("570.124.06", 0, []),
        ("550.54.15", 999, ["failed-driver"]),
    ],
)
def test_a_library_against_the_loaded_kernel_module(bench, release, result, rules):
    require.root()
    directory = bench.driver(result=result)
    (directory / "libcuda.so.1").rename(directory / f"libcuda.so.{release}")
    (directory / "libcuda.so.1").symlink_to(f"libcuda.so.{release}")
    (bench.directory / "proc/nvidia").mkdir(parents=True)
    (bench.directory / "proc/nvidia/version").write_text(
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue"
    )
    text = f"mount --bind proc /proc/driver && LD_LIBRARY_PATH={directory} {sys.executable} -m rankdoctor check"
    ran = subprocess.run(["unshare", "-m", "sh", "-c", f"{text} --format json"], capture_output=True)
    assert [each["rule"] for each in json.loads(ran.stdout)["findings"]] == rules


def install_framework(bench, name):
    """The packages are the bare layout of the real ones, around the real CUDA 12.9 runtime."""
    site = bench.directory / "venv/lib/python3.11/site-packages"
    subprocess.run([envs.SYSTEM_PYTHON, "-m", "venv", "--without-pip", "venv"], check=True)
    for file in ("__init__", *"abcdefghi"):
        for package in (name, "jaxlib", "tensorflow/python", "tensorflow/python/platform"):
            (site / package).mkdir(parents=True, exist_ok=True)
            (site / package / f"{file}.py").touch()
    (site / "nvidia").symlink_to(envs.env_path("nccl") / "cuda12/nvidia")
    (site / "tensorflow/python/platform/build_info.py").write_text("build_info = {'cuda_version': '12.5.1'}")
    shared = bench.library(site / "tensorflow/libtensorflow_framework.so.2", "libtensorflow_framework.so.2")
    links = ("", "-Wl,--no-as-needed", shared, f"-Wl,-rpath,{shared.parent}")
    for path in (
        "tensorflow/python/_pywrap_tensorflow_internal",
        "jaxlib/_jax",
        "jax_plugins/xla_cuda12/xla_cuda_plugin",
    ):
        bench.library(site / f"{path}.so", f"{path.rpartition('/')[2]}.so", *links * path.startswith("tensorflow"))


@pytest.mark.parametrize("name", ["jax", "tensorflow"])
def test_frameworks_that_open_cuda_late(bench, name):
    install_framework(bench, name)
    report = bench.check("venv/bin/python", "-c", f"import {name}", path=[bench.driver(cuda=11080)])
    assert found(report) == [("outdated-driver", "error")]
    assert report.findings[0].title.endswith({"jax": "12.9", "tensorflow": "12.5"}[name])


def test_a_deep_check_passes_for_a_framework_that_has_no_trial_all_reduce(bench):
    require.programs("mpiexec.mpich")
    install_framework(bench, "jax")
    report = bench.check("mpiexec.mpich", "-n", 2, "venv/bin/python", "-c", "import jax", deep=True)
    assert report.verdict == "pass" and unchecked(report, "a trial all-reduce")
