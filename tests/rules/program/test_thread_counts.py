"""The thread options that GROMACS's mdrun rejects. GROMACS 2022.5 gave the verdict on each line."""

import pytest

from tests.support.linting import found


def rejected(directory, line):
    directory.write("job.sh", f"#!/bin/bash\n#SBATCH --ntasks=1 --cpus-per-task=2\n{line}\n")
    findings = found(directory.lint("job.sh"))
    return [each for each in findings if each[0] == "rejected-thread-count"]


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("srun gmx_mpi mdrun -nt 2", "-nt"),
        ("srun gmx_mpi -quiet mdrun -ntmpi 1", "-ntmpi"),
        ("export OMP_NUM_THREADS=1; srun gmx_mpi mdrun -ntomp $SLURM_CPUS_PER_TASK", "-ntomp"),
        ("OMP_NUM_THREADS=2 gmx mdrun -ntmpi 1 -ntomp 1", "-ntomp"),
    ],
)
def test_rejected(directory, line, option):
    assert rejected(directory, line) == [("rejected-thread-count", "error", option)]


@pytest.mark.parametrize(
    "line",
    [
        "srun gmx mdrun -nt 2",
        "srun gmx_mpi mdrun -nt 0 -ntmpi 0 -ntomp 2",
        "export OMP_NUM_THREADS=2; srun gmx_mpi mdrun -ntomp $SLURM_CPUS_PER_TASK",
        "export OMP_NUM_THREADS=$(nproc); srun gmx_mpi mdrun -ntomp 2",
        "export OMP_NUM_THREADS=2; srun gmx_mpi mdrun -ntomp 0",
    ],
)
def test_accepted(directory, line):
    assert rejected(directory, line) == []
