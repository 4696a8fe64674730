"""Placement as `lint` predicts it from a request: each fault, and the styles of healthy scripts."""

# ruff: noqa: E501 (one script a line)

import pytest

from tests.support.linting import Directory, found

PROGRAMS = {
    "serial.py": "import numpy\nnumpy.save('result', numpy.ones(3))\n",
    "farm.py": "import os, numpy\nnumpy.save(os.environ.get('SLURM_PROCID'), numpy.ones(3))\n",
    "mpi.py": "from mpi4py import MPI\nprint(MPI.COMM_WORLD.rank)\n",
    "driver.py": "import subprocess\nsubprocess.run(['srun', './solver'])\n",
    "nodes.py": "import lightning\nlightning.Trainer(devices=1, num_nodes=2, strategy='ddp')\n",
    "lightning_job.py": "import pytorch_lightning as pl\npl.Trainer(devices=-1)\n",
    "one_gpu.py": "import torch\ntorch.nn.Linear(1, 1).cuda()\n",
    "ddp.py": "import os, torch\nlocal_rank = int(os.environ['LOCAL_RANK'])\ntorch.cuda.set_device(local_rank)\n",
    "spawns.py": "import torch\ntorch.multiprocessing.spawn(print, nprocs=torch.cuda.device_count())\n",
}

FAULTS = [
    ("-N1 -n2", "GOMP_CPU_AFFINITY=0 srun ./a", "crowded-cpus"),
    ("-N1 -n4 -c2", "export OMP_NUM_THREADS=2 OMP_PLACES={0:2}\nsrun ./a", "crowded-cpus"),
    ("-n1 -c8", "export OMP_NUM_THREADS=8 OMP_PROC_BIND=master\n./a", "crowded-cpus"),
    ("-n1 -c2", "OMP_NUM_THREADS=2 mpirun.openmpi -np 1 ./a", "crowded-cpus"),
    ("-N1 -n2 -c8", "module load OpenMPI\nexport OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK\nmpirun ./a", "crowded-cpus"),
    ("-N2 --ntasks-per-node=4 -c8", "mpirun --bind-to core gmx_mpi mdrun -ntomp 8", "crowded-cpus"),
    ("-N1 -n8", "srun taskset -c 0-1 ./a", "crowded-cpus"),
    ("-N1 -n4", "srun --cpu-bind=map_cpu:0,0,1,1 ./a", "crowded-cpus"),
    ("-N1 -n2 -c4", "OMP_NUM_THREADS=4 srun -c 1 ./a", "crowded-cpus"),
    ("-N1 -n1 -c32", "mpirun.openmpi -np 1 torchrun --nproc_per_node=8 ddp.py", "crowded-cpus"),
    ("-N1 -n8", "for i in 1 2 3 4; do\n  mpirun.openmpi -np 2 ./a $i &\ndone\nwait", "crowded-cpus"),
    ("-N1 -n2 -c1", "OMP_NUM_THREADS=8 srun ./a", "too-many-threads"),
    ("-n64 -c2", "export OMP_NUM_THREADS=16\nsrun ./a", "too-many-threads"),
    ("-N1 -n4 -c4", "srun lmp -sf omp -pk omp 16 -in in.lj", "too-many-threads"),
    ("-N1 -n1 -c2 --gres=gpu:8", "torchrun --nproc_per_node=8 ddp.py", "too-many-threads"),
    (
        "-N2 --ntasks-per-node=32",
        "module load openmpi lammps\necho $SLURM_JOB_NODELIST\nlmp -in in.lj",
        "missing-launcher",
    ),
    ("-n16", "srun hostname\npython mpi.py", "missing-launcher"),
    ("-N1 --ntasks-per-node=4 --gres=gpu:4", "python lightning_job.py", "missing-launcher"),
    ("-N1 -n4 --gres=gpu:4", "python3 one_gpu.py", "missing-launcher"),
    ("-N3 -n6 --gres=gpu:2", 'python3 "$@"', "unused-gpus"),
    ("-N1 --gres=gpu:4", "python one_gpu.py", "unused-gpus"),
    ("-N1 -c16 --gres=gpu:4", "torchrun --nproc_per_node=2 ddp.py", "unused-gpus"),
    ("-N1 -c16 --gres=gpu:4", "export CUDA_VISIBLE_DEVICES=0\npython spawns.py", "unused-gpus"),
    ("-N4 --ntasks-per-node=8", "mpirun -np 16 ./a", "idle-nodes"),
    ("-N2", "python serial.py", "idle-nodes"),
    ("-N1 -n32", "mpirun -np 8 pw.x -in scf.in", "idle-cpus"),
    ("-n8", "srun python serial.py", "repeated-program"),
    ("-N1 -n4", "srun mpirun -np 4 ./a", "nested-launcher"),
]

HEALTHY = [
    (
        "-N2 --ntasks-per-node=4 -c8",
        "export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK OMP_PLACES=cores OMP_PROC_BIND=close\nsrun -c $SLURM_CPUS_PER_TASK --cpu-bind=cores ./a",
    ),
    ("-N1 -n2 -c8", "export OMP_NUM_THREADS=8\nmpirun -np 2 --map-by socket:PE=8 --bind-to core ./a"),
    ("-N1 -n2 -c8", "export OMP_NUM_THREADS=8 OMPI_MCA_hwloc_base_binding_policy=none\nmpirun.openmpi ./a"),
    ("-N1 -n2 -c8", "module load intel impi\nexport OMP_NUM_THREADS=8\nmpirun -np 2 ./a"),
    ("-N1 -n4 -c4 --hint=multithread", "export OMP_NUM_THREADS=8\nsrun ./a"),
    ("-N2 --ntasks-per-node=8 --exclusive", "export OMP_NUM_THREADS=16\nsrun ./a"),
    ("-N2 --ntasks-per-node=128", "export OMP_NUM_THREADS=4\nsrun -n 64 -c 4 ./a"),
    ("-N2 --ntasks-per-node=64", "mpirun -np 32 --map-by ppr:16:node vasp_std"),
    ("-N1 -n64", "# half of the cores, for more memory\nmpirun -np 32 vasp_std"),
    ("-N1 -n16", "export OMP_NUM_THREADS=4\nmpirun -np 4 gmx_mpi mdrun"),
    ("-N1 -n8", "export OMP_NUM_THREADS=$SLURM_NTASKS\ngmx_mpi mdrun"),
    ("-n1 -c8", "export OMP_NUM_THREADS=8 GOMP_CPU_AFFINITY=0-7\n./a"),
    ("-n8", "srun python farm.py"),
    ("-n8", "srun bash -c 'python serial.py $SLURM_PROCID'"),
    ("-N2 -n8", "srun hostname"),
    ("-N2 -n8", "for i in 1 2; do srun -N1 -n4 ./a $i & done\nwait"),
    ("-N2 -n8", "gmx_mpi grompp\nsrun -n1 python serial.py\nsrun gmx_mpi mdrun"),
    ("-N2 -n8", "python driver.py"),
    ("-N2 -n8", "ibrun pw.x"),
    ("-N2 -n8", "$MPIRUN pw.x"),
    ("-N2 --ntasks-per-node=1", "srun python nodes.py"),
    ("-N1 -n4 --gres=gpu:4", "python spawns.py"),
    ("-N1 -n8 --gres=gpu:1", "python one_gpu.py"),
    (
        "-N2 --ntasks-per-node=1 -c32 --gres=gpu:4",
        "srun torchrun --nnodes=2 --nproc_per_node=4 --rdzv_backend=c10d --rdzv_endpoint=$(hostname) ddp.py",
    ),
    ("-n1 --array=0-99", "srun python serial.py $SLURM_ARRAY_TASK_ID"),
    ("-N1 -n8", "for i in 1 2 3 4; do\n  mpirun.openmpi --bind-to none -np 2 ./a $i &\ndone\nwait"),
]


def lint(path, options, body):
    directory = Directory(path)
    for name, text in PROGRAMS.items():
        directory.write(name, text)
    return directory.lint(path / directory.write("job.sh", f"#!/bin/bash\n#SBATCH {options}\n{body}\n"))


@pytest.mark.parametrize(("options", "body", "rule"), FAULTS)
def test_a_wasted_allocation_is_one_warning(tmp_path, options, body, rule):
    assert [each[:2] for each in found(lint(tmp_path, options, body))] == [(rule, "warning")]


@pytest.mark.parametrize(("options", "body"), HEALTHY)
def test_a_healthy_script_has_no_finding(tmp_path, options, body):
    assert found(lint(tmp_path, options, body)) == []


def test_lightning_on_two_nodes_waits_for_ever_without_srun(tmp_path):
    (finding,) = lint(tmp_path, "-N2 --ntasks-per-node=1", "python nodes.py")["findings"]

    assert (finding["rule"], finding["severity"]) == ("missing-launcher", "error")
    assert finding["evidence"][0]["line"] == 2
    assert [each["new"] for each in finding["fixes"][0]["edits"]] == ["srun "]


@pytest.mark.parametrize(
    ("options", "body"),
    [
        ("-N1 -n1", "OMP_NUM_THREADS=56 ./a"),  # Some clusters give every job whole nodes.
        ("-N1 -c16 --gres=gpu:4", "OMP_NUM_THREADS=16 torchrun --nproc_per_node=4 ddp.py"),
    ],
)
def test_threads_that_may_do_no_harm_are_a_note(tmp_path, options, body):
    assert [each[:2] for each in found(lint(tmp_path, options, body))] == [("too-many-threads", "note")]


@pytest.mark.parametrize(("code", "expected"), [("for n in range(9):\n    print(n)\n", ["note"]), ("print(1)\n", [])])
def test_copies_of_a_script_that_only_prints_are_a_note_at_most(tmp_path, code, expected):
    (tmp_path / "prints.py").write_text(code)

    assert [each[1] for each in found(lint(tmp_path, "-n8", "srun python prints.py"))] == expected
