"""Native loads, with small compiled libraries. Predicted failures are compared with trials and real runs."""

import pytest

TORCH = """
    import ctypes, os
    path = os.path.join(os.path.dirname(__file__), "lib", "libtorch_global_deps.so")
    ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)
"""


@pytest.fixture
def hidden(bench):
    """A library in a directory that is not searched."""
    return bench.library("../hidden/libdep.so.1")


@pytest.fixture
def broken_torch(bench, hidden):
    bench.install("torch/__init__.py", TORCH)
    bench.library(bench.site / "torch/lib/libtorch_global_deps.so", hidden)


def test_an_extension_deep_in_a_package(bench, hidden):
    bench.install("fast/__init__.py", "from .sub import core")
    bench.install("fast/sub/__init__.py")
    bench.extension(bench.site / "fast/sub/core.so", hidden)
    bench.extension(bench.site / "other.so", hidden)
    job = bench.script("import os\nimport fast, other")
    assert job.faults() == [("always", "missing", "libdep.so.1")]
    assert job.loads()["import:fast.sub.core"].place.line == 2
    trial = job.trial("import:fast.sub.core")
    assert (trial.outcome, trial.action) == ("failed", "import fast")
    assert trial.message == bench.run("train.py").stderr.splitlines()[-1]
    assert job.faults(LD_LIBRARY_PATH=str(hidden.parent)) == []
    assert job.trial("import:fast.sub.core", LD_LIBRARY_PATH=str(hidden.parent)).outcome == "passed"


def test_an_earlier_load_fixes_the_copy(bench):
    script = "V1 { global: one; }; V2 { global: two; };"
    flags = [f"-Wl,--version-script={bench.write('versions', script)}"]
    new = bench.library("../new/libdep.so.1", code="int one, two;", flags=flags)
    flags = [f"-Wl,--version-script={bench.write('versions', 'V1 { global: one; };')}"]
    old = bench.library("../old/libdep.so.1", code="int one;", flags=flags)
    bench.extension(bench.site / "first.so", old, flags=[f"-Wl,-rpath,{old.parent}"])
    code = "extern int two; int *use = &two;"
    bench.extension(bench.site / "second.so", new, code=code, flags=[f"-Wl,-rpath,{new.parent}"])
    assert bench.script("import second, first").faults() == []
    job = bench.script("import first, second")
    assert job.faults()[0] == ("always", "version", "libdep.so.1")
    assert "V2" in job.trial("import:second").message


@pytest.mark.parametrize(
    ("text", "when"),
    [
        ("def f():\n ctypes.CDLL('libgone.so')\nf()", "always"),
        ("try:\n ctypes.cdll.LoadLibrary('libgone.so')\nexcept ImportError:\n pass", "always"),
        ("try:\n ctypes.CDLL('libgone.so')\nexcept OSError:\n pass", "optional"),
        ("def never():\n ctypes.CDLL('libnccl.so.99')", "optional"),
        ("if wanted():\n ctypes.CDLL('libgone.so')", "optional"),
        ("if os.getenv('USE_NCCL'):\n ctypes.CDLL('libnccl.so.99')", "optional"),
        ("if wanted():\n ctypes.CDLL('libnccl.so.99')", "distributed"),
        ("p = '/opt/gone/libnccl.so'\nif os.path.exists(p):\n ctypes.CDLL(p)", "optional"),
        ("try:\n ctypes.CDLL('libm.so.6')\nexcept OSError:\n ctypes.CDLL('libm.so.99')", "optional"),
        ("if 'AGAIN' not in os.environ:\n os.execv('python', [])\nctypes.CDLL('libgone.so')", "optional"),
        ("if count_gpus() > 1:\n ctypes.CDLL('libgone.so')", "distributed"),
        ("n = int(os.getenv('WORLD_SIZE', 1))\nif n > 1:\n ctypes.CDLL('libgone.so')", "distributed"),
        ("if wanted():\n ctypes.CDLL('libcuda.so.99')", "gpu"),
    ],
)
def test_when_a_dlopen_matters(bench, text, when):
    job = bench.script("import ctypes, os\n" + text)
    ((key, load),) = [(key, load) for key, load in job.loads().items() if load.faults]
    assert load.when == when
    assert "cannot open shared object file" in job.trial(key).message


@pytest.mark.parametrize(("caught", "when"), [("ImportError", "always"), ("Exception", "optional")])
def test_a_guard_counts_only_for_the_error_that_it_catches(bench, broken_torch, caught, when):
    job = bench.script(f"try:\n import torch\nexcept {caught}:\n pass")
    assert {fault[0] for fault in job.faults()} == {when}
    assert bool(bench.run("train.py").returncode) == (when == "always")


def test_a_framework_behind_a_console_scripts_dynamic_import(bench, broken_torch):
    bench.install("runner/__init__.py")
    bench.install("runner/cli.py", "import importlib\ndef main():\n importlib.import_module(open('name').read())")
    text = "import sys\nfrom runner.cli import main\nif __name__ == '__main__':\n    sys.exit(main())\n"
    job = bench.job(bench.write(bench.python.parent / "runner", text))
    assert job.faults() == [("unreached", "missing", "libdep.so.1")]
    assert job.facts.gaps == ("an import of a computed name at cli.py:3",)
    (key,) = [key for key, load in job.loads().items() if load.faults]
    assert job.trial(key).message.startswith("OSError: libdep.so.1: cannot open")


def test_a_framework_named_outright(bench, broken_torch):
    assert bench.job(imports=["torch"]).faults() == [("always", "missing", "libdep.so.1")]


def test_torch_preloads_from_wheels_and_tries_again(bench):
    # Of a release that this machine cannot have too.
    cudart = bench.library(bench.site / "nvidia/cuda_runtime/lib/libcudart.so.99")
    for number in range(10):
        bench.install(f"torch/part{number}.py")
    bench.install("torch/__init__.py")
    bench.install("torch/version.py", "cuda: Optional[str] = '12.4'")
    bench.library(bench.site / "torch/lib/libtorch_global_deps.so", cudart)
    bench.extension(bench.site / "torch/_C.so", cudart)
    load = bench.script("import torch").loads()["import:torch"]
    assert (load.faults, str(cudart) in [library.path for library in load.libraries]) == ((), True)
    cudart.unlink()
    assert ("always", "missing", "libcudart.so.99") in bench.script("import torch").faults()


@pytest.fixture
def nccl(bench):
    """An NCCL whose CUDA runtime is not installed."""
    runtime = bench.library("../cuda8/libcudart.so.8.0")
    return str(bench.library("../nccl/libnccl.so", runtime).parent), str(runtime.parent)


@pytest.mark.parametrize("core", ["compiled", "ctypes"])
def test_paddle_opens_nccl_late(bench, nccl, core):
    bench.install("paddle/__init__.py", "from . import core")
    if core == "compiled":
        code = 'void *dlopen(const char *, int); void *late(void) { return dlopen("libnccl.so", 1); }'
        bench.extension(bench.site / "paddle/core.so", code=code)
    else:
        bench.install("paddle/core.py", "import ctypes\ndef late():\n    ctypes.CDLL('libnccl.so')")
    job = bench.script("import paddle")
    assert job.faults() == [("distributed", "missing", "libnccl.so")]
    for env in ({"LD_LIBRARY_PATH": nccl[0]}, {"FLAGS_nccl_dir": nccl[0]}):
        assert job.faults(**env) == [("distributed", "missing", "libcudart.so.8.0")]
        assert "libcudart.so.8.0: cannot open" in job.trial("dlopen:libnccl.so", **env).message
    assert job.faults(FLAGS_nccl_dir=nccl[0], LD_LIBRARY_PATH=nccl[1]) == []


@pytest.mark.parametrize(("cuda", "late"), [("False", False), ("11.8", True)])
def test_only_a_gpu_build_of_paddle_needs_nccl(bench, cuda, late):
    bench.install("paddle/__init__.py")
    bench.install("paddle/version/__init__.py", f"cuda_version     = '{cuda}'")
    assert ("dlopen:libnccl.so" in bench.script("import paddle").loads()) == late


def test_a_classic_mpi4py_and_where_mpi_starts(bench, hidden):
    bench.install("mpi4py/__init__.py", "class rc:\n    initialize = True")
    bench.extension(bench.site / "mpi4py/MPI.so", hidden)
    job = bench.script("import os\nfrom mpi4py import MPI")
    assert job.faults() == [("always", "missing", "libdep.so.1")]
    assert (job.facts.mpi_start[0].line, job.facts.mpi_start[1]) == (2, True)
    assert bench.script("import mpi4py\nmpi4py.rc.initialize = False\nimport mpi4py.MPI").facts.mpi_start is None
    assert bench.script("try:\n import mpi4py.MPI\nexcept ImportError:\n pass").facts.mpi_start[1] is False
    assert bench.script("import importlib\nimportlib.import_module(input())").faults() == []
    assert bench.job("-m", "mpi4py", "train.py").facts.mpi_start == (None, True)


def test_a_second_choice_of_nccl_is_optional(bench):
    directory = bench.library("../nccl/libnccl.so.2").parent
    text = "from ctypes import CDLL\ntry:\n CDLL('libnccl.so.2')\nexcept OSError:\n CDLL('libnccl.so')"
    assert {fault[0] for fault in bench.script(text).faults(LD_LIBRARY_PATH=str(directory))} <= {"optional"}


def test_a_framework_that_a_package_imports(bench, hidden):
    for number in range(10):
        bench.install(f"mpi4py/part{number}.py")
    bench.install("mpi4py/__init__.py")
    bench.extension(bench.site / "mpi4py/MPI.so", hidden)
    bench.install("solver.py", "from mpi4py import MPI")
    job = bench.script("import solver")
    assert (job.faults(), job.facts.mpi_start[1]) == ([("always", "missing", "libdep.so.1")], True)


def test_an_idle_framework_is_checked_apart(bench, broken_torch):
    assert bench.script("import os").faults() == [("unreached", "missing", "libdep.so.1")]


def test_a_crash_is_a_failure_and_a_hang_is_not(bench):
    for name, body in (("crash", "*(volatile int *)0 = 1;"), ("hang", "for (;;) sleep(9);")):
        code = f"unsigned sleep(unsigned); __attribute__((constructor)) void start(void) {{ {body} }}"
        bench.extension(bench.site / f"{name}.so", code=code)
    assert bench.script("import crash").trial("import:crash").message == "it ended with signal 11"
    job = bench.script("import hang")
    assert job.trial("import:hang", 0.5).outcome == "unknown"


def test_no_code_of_the_users_runs_and_no_file_is_written(bench, hidden):
    trap = f"import posix\nposix.mkdir('{bench.root}/ran-' + __name__)\n"
    for name in ("os", "json", "ast", "site", "ctypes", "traceback", "encodings", "sitecustomize", "helper"):
        bench.write(f"{name}.py", trap)
    bench.install("usercustomize.py", trap)
    bench.write("../editable/edited.py", trap)
    bench.install("editable.pth", f"{bench.root}/editable\nimport edited")
    bench.install("hook.pth", "import helper")
    (bench.site / "linked.py").symlink_to(bench.write("../elsewhere/linked.py", trap))
    caches = "import os\nos.makedirs(os.path.expanduser('~/.cache/x'), exist_ok=True)\n"
    for name in ("edited", "linked"):
        bench.install(f"uses_{name}/__init__.py", caches + f"import {name}\nfrom . import core")
        bench.extension(bench.site / f"uses_{name}/core.so")
    bench.library("own.so", hidden, code="void abort(void); void PyInit_own(void) { abort(); }")
    bench.write("train.py", "import helper, uses_edited, uses_linked, own, absent\nprint 'old'")
    before = sorted(bench.root.rglob("*"))
    job = bench.job("train.py", PYTHONPATH=str(bench.project), PYTHONWARNINGS="ignore::helper.Warning")
    keys = [*job.loads(), "find:absent"]
    assert {key: job.trial(key, LD_LIBRARY_PATH=str(hidden.parent)).outcome for key in keys} == {
        "program": "passed",
        "import:uses_edited.core": "unknown",
        "import:uses_linked.core": "unknown",
        "import:own": "passed",
        "find:absent": "failed",
    }
    assert sorted(bench.root.rglob("*")) == before
