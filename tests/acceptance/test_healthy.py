"""A job that really works gets no error and no warning, under every launcher."""

import pytest

from tests.acceptance import scenarios
from tests.acceptance.expect import assert_checks_clean, assert_healthy
from tests.acceptance.job import Job, started, world
from tests.acceptance.launchers import BOTH, mpich, openmpi, srun
from tests.acceptance.scenarios import MPI4PY, STARTED, TORCH_DISTRIBUTED, activated
from tests.support import require
from tests.support.envs import env_path

NUMPY = "import numpy\n" + STARTED


def assert_examined(report, hosts):
    assert {host for entry in report["passed"] for host in entry["hosts"]} == set(hosts), str(report)


def test_with_no_command_this_machine_and_shell(cluster):
    assert_examined(assert_checks_clean(Job(cluster, "")), ["gpu01"])


@pytest.mark.parametrize(
    ("command", "host"),
    [
        ("{bin}/python train.py", "gpu01"),
        ("env -u LANG OMP_NUM_THREADS=1 {bin}/python train.py", "gpu01"),
        ("sudo {bin}/python train.py", "gpu01"),
        ("sh -c 'exec {bin}/python train.py'", "gpu01"),
        ("bash -c 'source {bin}/activate && python -u train.py'", "gpu01"),
        ("bash -lc 'cd /tmp; {bin}/python /shared/train.py 2>&1 | cat'", "gpu01"),
        ("ssh gpu02 {bin}/python /shared/train.py", "gpu02"),
        ("ssh -o BatchMode=yes alice@gpu02 'cd /shared && . {bin}/activate && python -m train'", "gpu02"),
        ("ssh gpu02 sudo env A=1 {bin}/python /shared/train.py", "gpu02"),
    ],
    ids=["none", "env", "sudo", "sh", "bash", "login-bash", "ssh", "ssh-shell-text", "ssh-sudo-env"],
)
@pytest.mark.thorough_variants
def test_numpy_in_one_process(cluster, command, host):
    cluster.write("train.py", NUMPY)

    report = assert_healthy(Job(cluster, command.format(bin=env_path("torch-cpu") / "bin")))

    assert host in {name for entry in report["passed"] for name in entry["hosts"]}, str(report)


@pytest.mark.parametrize("build", ["torch-cpu", "torch-cuda"])
@pytest.mark.thorough_variants
def test_torch_with_no_launcher(cluster, build):
    assert_healthy(Job(cluster, "python -c 'import torch; print(\"started()\")'", env=activated(build)))


@pytest.mark.thorough
def test_cuda_torch_under_mpich(cluster):
    require.programs("mpiexec.mpich")
    cluster.write("train.py", "import torch\n" + STARTED)
    job = Job(cluster, "mpiexec.mpich -hosts gpu01,gpu02 python train.py", started(2), env=activated("torch-cuda"))

    assert_examined(assert_healthy(job), BOTH)


@pytest.mark.parametrize(("mpi", "launcher"), [("openmpi", openmpi), ("mpich", mpich)])
@pytest.mark.thorough_variants
def test_a_c_program_under_its_own_launcher(cluster, mpi, launcher):
    scenarios.install_mpi_program(cluster, mpi)

    assert_examined(assert_healthy(Job(cluster, f"{launcher()} ./hello", world(4))), BOTH)


@pytest.mark.thorough
def test_mpi4py_under_openmpi_4(cluster):
    cluster.write("train.py", MPI4PY)
    python = env_path("torch-cpu") / "bin/python"

    assert_healthy(Job(cluster, f"{openmpi()} {python} train.py", world(4), env={"MPI4PY_MPIABI": "openmpi"}))


@pytest.mark.parametrize(
    ("wheel", "launcher"),
    [
        ("openmpi5", "mpirun -H gpu01:2,gpu02:2"),
        ("mpich", "mpiexec -hosts gpu01,gpu02 -ppn 2 -n 4"),
        ("intelmpi", "mpiexec -hosts gpu01,gpu02 -ppn 2 -n 4"),
    ],
    ids=["openmpi5", "mpich", "intelmpi"],
)
@pytest.mark.thorough
def test_mpi4py_under_the_launcher_of_its_wheel(cluster, wheel, launcher):
    cluster.write("train.py", MPI4PY)
    directory = env_path(wheel) / "bin"
    # Intel's wheel does not find its own libfabric providers.
    providers = {"FI_PROVIDER_PATH": f"{directory.parent}/lib/libfabric"} if wheel == "intelmpi" else {}
    job = Job(
        cluster, f"{directory}/{launcher} {directory}/python train.py", world(4), env=activated(wheel) | providers
    )

    assert_examined(assert_healthy(job), BOTH)


@pytest.mark.parametrize(
    ("mpi", "command"),
    [
        ("openmpi", "mpirun.openmpi -H gpu01:2 -n 2 ./hello : -H gpu02:2 -n 2 {python} train.py"),
        ("mpich", "mpiexec.mpich -hosts gpu01,gpu02 -ppn 2 -n 1 ./hello : -n 3 env A=1 ./hello"),
    ],
    ids=["openmpi", "mpich"],
)
@pytest.mark.thorough
def test_several_programs_in_one_launch(cluster, mpi, command):
    scenarios.install_mpi_program(cluster, mpi)
    cluster.write("train.py", MPI4PY)
    job = Job(cluster, command.format(python=env_path("torch-cpu") / "bin/python"), world(4))

    assert_examined(assert_healthy(job), BOTH)


@pytest.mark.parametrize(
    "command",
    [
        "ssh gpu02 'cd /shared && {mpirun} ./hello'",
        "env A=1 {mpirun} -x A bash -c 'ulimit -c 0; exec ./hello'",
    ],
    ids=["ssh-mpirun", "env-mpirun-bash"],
)
@pytest.mark.thorough
def test_nested_launchers(cluster, command):
    scenarios.install_mpi_program(cluster, "openmpi")

    assert_examined(assert_healthy(Job(cluster, command.format(mpirun=openmpi()), world(4))), BOTH)


@pytest.mark.parametrize(
    ("mpi", "launcher", "how"),
    [
        ("openmpi", "srun --mpi=pmix", {"inside": "salloc"}),
        ("mpich", "srun --mpi=pmi2", {"inside": "sbatch"}),
        ("mpich", f"{srun()} --mpi=pmi2", {"options": ("--submit",)}),
        ("openmpi", "mpirun.openmpi", {"inside": "sbatch"}),
    ],
    ids=["srun-in-salloc", "srun-in-sbatch", "srun-submitted", "mpirun-in-sbatch"],
)
@pytest.mark.thorough_variants
def test_a_c_program_under_slurm(slurm_cluster, mpi, launcher, how):
    scenarios.install_mpi_program(slurm_cluster, mpi)

    assert_examined(assert_healthy(Job(slurm_cluster, f"{launcher} ./hello", world(4), **how)), BOTH)


def test_srun_without_submit_lists_the_nodes_as_unchecked(slurm_cluster):
    slurm_cluster.write("train.py", NUMPY)

    report = assert_healthy(Job(slurm_cluster, f"{srun()} python train.py", started(4), env=activated("torch-cpu")))

    assert [entry for entry in report["unchecked"] if "--submit" in entry["why"]], str(report)


@pytest.mark.parametrize(
    "launcher",
    [
        "torchrun --standalone --nproc-per-node=2",
        "python -m torch.distributed.launch --use-env --nproc-per-node=2",
        "accelerate launch --multi_gpu --num_processes=2 --num_machines=1",
    ],
    ids=["torchrun", "torch.distributed.launch", "accelerate"],
)
@pytest.mark.thorough
def test_torch_under_its_own_launchers(cluster, launcher):
    cluster.write("train.py", TORCH_DISTRIBUTED)

    assert_healthy(Job(cluster, f"{launcher} train.py", world(2), env=activated("torch-cpu")))


@pytest.mark.thorough
def test_torchrun_under_srun(slurm_cluster):
    slurm_cluster.write("train.py", TORCH_DISTRIBUTED)
    torchrun = "torchrun --nnodes=2 --node-rank=$SLURM_NODEID --master-addr=gpu01 train.py"
    command = f"srun -n 2 --ntasks-per-node=1 bash -c '{torchrun}'"

    job = Job(slurm_cluster, command, world(2), env=activated("torch-cpu"), inside="salloc")

    assert_examined(assert_healthy(job), BOTH)


@pytest.mark.thorough
def test_deepspeed_over_two_hosts(cluster):
    require.programs("pdsh")
    cluster.write(
        "train.py",
        'import os\n\nos.write(1, "started({RANK} of {WORLD_SIZE})\\n".format(**os.environ).encode())\n',
    )
    cluster.write("hostfile", "gpu01 slots=1\ngpu02 slots=1\n")

    job = Job(cluster, "deepspeed --hostfile hostfile train.py", world(2), env=activated("torch-cpu"))

    assert_examined(assert_healthy(job), BOTH)


@pytest.mark.thorough
def test_horovodrun(cluster):
    script = "import os\nimport horovod.torch as hvd\n\nhvd.init()\n"
    cluster.write("train.py", script + 'os.write(1, f"started({hvd.rank()} of {hvd.size()})\\n".encode())\n')

    assert_healthy(Job(cluster, "horovodrun --mpi -np 2 python train.py", world(2), env=activated("horovod")))


def test_a_library_that_a_module_puts_on_the_path(cluster):
    require.programs("modulecmd")
    scenarios.install_kernels(cluster, "/opt/kernels/lib")
    cluster.write("/usr/share/modules/modulefiles/kernels", "#%Module\nprepend-path LD_LIBRARY_PATH /opt/kernels/lib\n")
    cluster.write("train.py", scenarios.USES_KERNELS)

    assert_healthy(Job(cluster, "ssh gpu02 \"bash -lc 'module load kernels && python3 /shared/train.py'\""))


def test_guarded_imports_of_what_is_not_installed(cluster):
    cluster.write("train.py", "try:\n    import apex\nexcept ImportError:\n    apex = None\n" + STARTED)

    assert_healthy(Job(cluster, f"{openmpi()} python3 train.py", started(4)))
