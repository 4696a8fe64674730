"""Device code, compilers and library sets."""

import struct
import subprocess
from types import SimpleNamespace

import pytest

from rankdoctor.model.cuda import Code, Driver, Gpu
from rankdoctor.probe.context import Context
from rankdoctor.probe.gpu.cuda_files import device_code, releases
from rankdoctor.rules.gpu.unsupported_gpu import _runs, _severity
from tests.rules.gpu.conftest import found, passed, unchecked
from tests.support import envs

CUBIN, PTX, UNKNOWN_KIND, ONLY = 2, 1, 8, 0x100000
BUILD = ("from torch.utils.cpp_extension import CUDAExtension", "CUDAExtension('ops', ['ops.cu'])")


def test_real_libraries_are_read(python):
    site = next(python.parent.parent.glob("lib/python*/site-packages"))
    torch, nccl = str(site / "torch/lib/libtorch_cuda.so"), str(envs.env_path("nccl") / "lib/libnccl.so.2")
    context = Context({"seconds": 60}, [], {}, "/")
    code = device_code(context, [torch, nccl, str(python), str(site / "torch/version.py")])
    assert set(code) == {torch, nccl} and code[torch]["whole"] and code[nccl]["whole"]
    assert {"75", "80", "86", "90", "100", "120"} <= set(code[torch]["cubins"])
    paths = [torch, *(str(site / "nvidia" / p) for p in ("cu13/lib/libcudart.so.13", "cudnn/lib/libcudnn.so.9"))]
    read = releases(context, paths)
    assert [read[path]["version"] for path in paths] == [[13, 0], [13, 0], read[torch]["cudnn"]]


def test_torch_for_cuda_13_has_no_code_for_volta(bench, python):
    script = bench.script("if torch.cuda.is_available():", "    torch.ones(1).cuda()")
    report = bench.check(python, script, path=[bench.driver(arch=70)])
    assert found(report) == [("unsupported-gpu", "error")]
    assert report.findings[0].subject == "libtorch_cuda.so"
    report = bench.check(python, script, path=[bench.driver("ada", arch=89)])
    assert not found(report) and passed(report, "GPU code")


@pytest.mark.parametrize(
    ("entry", "gpu", "outcome"),
    [
        ((CUBIN, 80, 0), 86, "passed"),
        ((CUBIN, 86, 0), 80, "found"),
        ((CUBIN, 80, 0), 90, "found"),
        ((CUBIN, 100, ONLY), 103, "found"),
        ((PTX, 80, 0), 90, "passed"),
        ((UNKNOWN_KIND, 80, 0), 90, "unchecked"),
    ],
)
def test_a_program_with_a_static_runtime(bench, entry, gpu, outcome):
    report = bench.check(with_code(bench, *entry), path=[bench.driver(arch=gpu)])
    assert found(report) == [("unsupported-gpu", "error")] * (outcome == "found")
    assert passed(report, "GPU code") == (outcome == "passed")
    assert unchecked(report, "GPU code") == (outcome == "unchecked")


@pytest.mark.parametrize(("cuda", "rule"), [(12020, "unsupported-gpu"), (11080, "outdated-driver")])
def test_ptx_that_is_newer_than_the_driver(bench, cuda, rule):
    assert found(bench.check(with_code(bench, PTX, 80, 0), path=[bench.driver(cuda=cuda)])) == [(rule, "error")]


@pytest.mark.parametrize(
    ("code", "gpu", "driver", "harm"),
    [
        (Code(0, ("101",)), (11, 0), (13, 0), None),
        (Code(0, ("110a",)), (10, 1), (12, 9), None),
        (Code(0, ("100f",)), (10, 3), (13, 0), None),
        (Code(0, ("100f",), {"100f": (9, 0)}), (12, 0), (13, 0), "error"),
        (Code(0, ("100",)), (10, 1), (12, 9), "error"),
        (Code(0, ("87",)), (8, 7), (12, 6), None),
        (Code(0, ("80",)), (8, 7), (12, 6), "warning"),
        (Code(0, ("80",)), (8, 7), (13, 2), None),
        (Code(0, ("87",)), (8, 9), (12, 6), "warning"),
        (Code(0, (), {"80": (8, 5)}), (9, 0), (12, 5), None),
        (Code(0, (), {"80": (8, 7)}), (9, 0), (12, 8), None),
        (Code(0, (), {"80": (8, 8)}), (9, 0), (12, 8), "error"),
        (Code(0, (), {"80": (9, 0)}), (9, 0), (13, 0), None),
    ],
)
def test_targets_against_gpus_and_drivers(code, gpu, driver, harm):
    job, answer = SimpleNamespace(env={}, masks={None}, visible=None), Driver("", 0, cuda=driver, gpus=(Gpu("", gpu),))
    runs = _runs(job, answer, code, answer.gpus[0])
    assert (None if runs else _severity(job, answer, code, list(answer.gpus), "error")) == harm


@pytest.mark.thorough
@pytest.mark.parametrize("flags", [[], ["-lineinfo", "-Xptxas", "-O2"]])
def test_code_that_nvcc_has_concatenated(bench, flags):
    (bench.directory / "k.cu").write_text("__global__ void k(int *p) { *p = 1; }")
    codes = {"80": "sm_80", "90a": "sm_90a", "86": "compute_86", "89": "compute_89"}
    targets = [f"-gencode=arch=compute_{arch},code={code}" for arch, code in codes.items()]
    nvcc, context = envs.env_path("nvcc") / "13.5/nvidia/cu13/bin/nvcc", Context({"seconds": 60}, [], {}, "/")
    subprocess.run([nvcc, "-c", "k.cu", "--concat", *targets, *flags], check=True)
    code = device_code(context, ["k.o"])["k.o"]
    assert (code["whole"], code["cubins"], code["ptx"]) == (True, ["80", "90a"], {"86": (9, 5), "89": (9, 5)})


@pytest.mark.parametrize(("table_size", "cubins"), [(136, ["80", "90a"]), (144, [])])
def test_a_table_of_concatenated_entries(bench, table_size, cubins):
    members = [struct.pack("<H2xIQ8xHHI8xQ16x", CUBIN, 0, 0, 8, 1, *each) for each in ((80, 0), (90, ONLY))]
    entry = struct.pack("<H2xIQ4xI40xII", 256, 200, 0, 64, 2, table_size) + b"".join(members)
    data = ",".join(map(str, struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry))
    source = f'const char c[] __attribute__((section(".nv_fatbin"))) = {{{data}}}; int main() {{}}'
    app = str(bench.compile("app", source))
    code = device_code(Context({"seconds": 60}, [], {}, "/"), [app])[app]
    assert (code["cubins"], code["whole"]) == (cubins, bool(cubins))


@pytest.mark.parametrize(("sections", "has_code"), [(b".nv.info", False), (b".nv.info .text._Z1kPi", True)])
def test_a_stripped_program_with_a_static_runtime_and_no_kernel(bench, sections, has_code):
    runtime = 'const char *names = "__cudaRegisterFatBinary __cudaRegisterFunction"; int main() {}'
    app = str(bench.compile("app", device_code_source(CUBIN, 90, 0, b"\x7fELF" + sections) + runtime, "-s"))
    assert (app in device_code(Context({"seconds": 60}, [], {}, "/"), [app])) == has_code


def with_code(bench, kind, arch, flags):
    return bench.compile("app", device_code_source(kind, arch, flags) + "int main() {}")


def device_code_source(kind, arch, flags, code=b""):
    """C for one entry of device code, as CUDA 12.4 would label it."""
    entry = struct.pack("<H2xIQ8xHHI8xQ16x", kind, 64, len(code), 4, 8, arch, flags) + code
    data = ",".join(map(str, struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry))
    return f'const char c[] __attribute__((section(".nv_fatbin"))) = {{{data}}};'


def toolkit(bench, name, says):
    (bench.directory / name / "include").mkdir(parents=True)
    (bench.directory / name / "include/cuda_runtime.h").touch()
    return bench.compile(f"{name}/bin/nvcc", f'int puts(const char *); int main() {{ puts("{says}"); }}').parent.parent


def test_nvcc_of_another_major(bench, python):
    old, new = toolkit(bench, "old", "tools, release 12.4, V12"), toolkit(bench, "new", "tools, release 13.1, V13")
    report = bench.check(python, bench.script(*BUILD), CUDA_HOME=old, CUDA_PATH=new)
    assert found(report) == [("mismatched-nvcc", "error")]
    assert f"CUDA_HOME={new}" in report.command
    assert found(bench.check(python, bench.script(), CUDA_HOME=old)) == []


def test_nvcc_that_gives_no_version(bench, python):
    report = bench.check(python, bench.script(*BUILD), CUDA_HOME=toolkit(bench, "odd", "hello"))
    assert not found(report) and unchecked(report, "nvcc")


def test_a_cudnn_engine_from_another_release(bench, python):
    name = "libcudnn_engines_precompiled.so.9"
    other = bench.library(f"cudnn/{name}.1.0", name).parent
    report = bench.check(python, "-c", "import torch", path=[other])
    assert found(report) == [("mixed-cuda-libraries", "warning")]
    assert report.findings[0].fixes[0].proof == "proven"


@pytest.mark.parametrize(("tail", "outcome"), [(".4.5", "passed"), (".1.3", "found"), ("", "unchecked")])
def test_cublas_and_its_other_half_in_two_directories(bench, tail, outcome):
    lt = bench.library(f"b/libcublasLt.so.12{tail}", "libcublasLt.so.12")
    blas = bench.library("a/libcublas.so.12.4.5", "libcublas.so.12", "", "-Wl,--no-as-needed", lt)
    app = bench.compile("app", "int main() {}", "-Wl,--no-as-needed", blas, f"-Wl,-rpath-link,{lt.parent}")
    report = bench.check(app, path=[blas.parent, lt.parent])
    assert found(report) == [("mixed-cuda-libraries", "warning")] * (outcome == "found")
    assert unchecked(report, "cuBLAS") == (outcome == "unchecked")


def test_an_old_nvjitlink_under_the_real_cusparse(bench, python):
    directory = next(python.parent.parent.glob("lib/python*/site-packages/nvidia/cu13/lib"))
    (bench.directory / "names").write_text("libnvJitLink.so.13 { global: *; };")
    old = bench.library("old/libnvJitLink.so.13", "libnvJitLink.so.13", "int old;", "-Wl,--version-script=names")
    opens = f"import ctypes; ctypes.CDLL('{directory}/libcusparse.so.12')"
    report = bench.check("/usr/bin/python3", "-c", opens, path=[old.parent])
    assert found(report)[0] == ("shadowed-library", "error")
    assert report.findings[0].subject == "libnvJitLink.so.13"


def test_device_code_in_a_library_that_the_program_links(bench):
    kernels = bench.library("libkernels.so", "libkernels.so", device_code_source(CUBIN, 80, 0))
    app = bench.compile("app", "int main() {}", "-Wl,--no-as-needed", kernels)
    assert found(bench.check(app, path=[bench.directory, bench.driver(arch=90)])) == [("unsupported-gpu", "warning")]


@pytest.mark.parametrize(
    ("stub", "findings"), [("", []), ("void __device_stub__k() {}", [("unsupported-gpu", "error")])]
)
def test_the_empty_module_of_a_program_with_no_kernel(bench, stub, findings):
    source = device_code_source(CUBIN, 70, 0) + f"void __cudaRegisterFatBinary() {{}} {stub} int main() {{}}"
    assert found(bench.check(bench.compile("app", source), path=[bench.driver(arch=90)])) == findings
