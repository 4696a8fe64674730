"""The data against real frameworks: no fault, and only libraries that the real import maps."""

import os

import pytest

from rankdoctor.data.frameworks import table
from tests.support.envs import env_path

MAPS = "; print(*{line.split()[-1] for line in open('/proc/self/maps')})"
TORCH_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT")


@pytest.mark.parametrize(
    ("name", "module", "library"),
    [
        ("torch-cuda", "torch", "libnccl.so.2"),
        ("torch-cpu", "torch", "libtorch_cpu.so"),
        ("torch-cpu", "numpy", "_multiarray_umath"),
        ("horovod", "horovod.torch", "mpi_lib_v2"),
        ("openmpi5", "mpi4py.MPI", "MPI.openmpi"),
        ("mpich", "mpi4py.MPI", "MPI.mpich"),
        ("intelmpi", "mpi4py.MPI", "MPI.mpich"),
    ],
)
@pytest.mark.thorough_variants
def test_the_model_agrees_with_the_import(bench, name, module, library):
    python = env_path(name) / "bin/python"
    job = bench.job("-c", f"import {module}", python=python)
    loads = [load for load in job.loads().values() if load.when == "always"]
    modelled = {os.path.realpath(each.path) for load in loads for each in load.libraries}
    mapped = bench.run("-c", f"import {module}" + MAPS, python=python, MPI4PY_RC_INITIALIZE="0").stdout.split()
    assert modelled <= set(mapped)
    assert any(library in path for path in modelled)
    assert {fault[0] for fault in job.faults()} <= {"gpu"}
    assert (job.facts.missing, job.facts.gaps) == ((), ())


def test_mpi4py_without_its_library(bench):
    job = bench.job("-c", "from mpi4py import MPI", python=env_path("mpich") / "bin/python")
    assert job.faults(MPI4PY_LIBMPI="libgone.so") == [("always", "missing", "libgone.so")]
    assert job.trial("import:mpi4py.MPI", MPI4PY_LIBMPI="libgone.so").outcome == "failed"


def test_a_trial_does_not_join_the_launchers_job(bench):
    job = bench.job("-c", "from mpi4py import MPI", python=env_path("mpich") / "bin/python")
    launcher = {"PMI_FD": "99", "PMI_RANK": "1", "PMI_SIZE": "2"}
    assert bench.run("-c", "from mpi4py import MPI", python=job.facts.executable, **launcher).returncode != 0
    assert job.trial("import:mpi4py.MPI", **launcher).outcome == "passed"


def test_the_modules_of_a_record_belong_to_its_package():
    for record in table()["frameworks"]:
        assert {module.partition(".")[0] for module in record["modules"]} == {record["name"]}
        assert "when" not in record["steps"][0]


@pytest.mark.parametrize(
    ("call", "env", "missing"),
    [
        ("deepspeed.add_config_arguments(None); deepspeed.initialize(model=None)", {}, {"mpi4py": True}),
        ("deepspeed.init_distributed('gloo')", {"RANK": "0"}, {"mpi4py": True}),
        ("deepspeed.init_distributed()", dict.fromkeys(TORCH_VARIABLES, "1"), {}),
        ("deepspeed.init_distributed(auto_mpi_discovery=False)", {}, {}),
        ("deepspeed.init_distributed(**vars(deepspeed))", {}, {}),
        ("import os; os.environ['LOCAL_RANK'] = '0'; deepspeed.init_distributed()", {}, {}),
    ],
)
def test_deepspeed_needs_mpi4py_where_no_launcher_has_set_its_variables(bench, call, env, missing):
    real = next(env_path("torch-cpu").glob("lib/*/site-packages/deepspeed/comm/comm.py"))
    bench.install("deepspeed/__init__.py", "import os\n\ndef start():\n    os.environ['RANK'] = '0'\n")
    bench.install("deepspeed/comm/comm.py", real.read_bytes())

    assert bench.script(f"import deepspeed\n{call}\n", **env).missing() == missing
