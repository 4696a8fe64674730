"""Batch jobs that exit with 0 and waste their allocation, on real Slurm, from the login node and with `--submit`."""

import pytest

from tests.acceptance.job import Job
from tests.support import require

HYBRID = r"""
#define _GNU_SOURCE
#include <mpi.h>
#include <omp.h>
#include <sched.h>
#include <stdio.h>
int main(void) {
    int size;
    cpu_set_t mask;
    MPI_Init(0, 0);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    sched_getaffinity(0, sizeof mask, &mask);
    printf("ranks=%d threads=%d cpus=%d\n", size, omp_get_max_threads(), CPU_COUNT(&mask));
    return MPI_Finalize();
}
"""
SLOW = pytest.mark.thorough


def write_job(cluster, options, body):
    require.programs("mpicc.openmpi")
    cluster.write("hybrid.c", HYBRID)
    cluster.must("[ -e hybrid ] || mpicc.openmpi -fopenmp hybrid.c -o hybrid")
    cluster.write("job.sh", f"#!/bin/bash\n#SBATCH -o job.out {options}\n{body}\n")


def problems(cluster, *options):
    return Job(cluster, "sbatch job.sh", options=options).check().problems


@pytest.mark.parametrize(
    ("options", "body", "rule", "prints"),
    [
        ("-n1 -c2", "OMP_NUM_THREADS=2 mpirun.openmpi -np 1 ./hybrid", "crowded-cpus", "threads=2 cpus=1"),
        pytest.param("-N1 -n2", "GOMP_CPU_AFFINITY=0 srun --mpi=pmix ./hybrid", "crowded-cpus", "cpus=1", marks=SLOW),
        pytest.param(
            "-N1 -n2 -c1", "OMP_NUM_THREADS=8 srun --mpi=pmix ./hybrid", "too-many-threads", "threads=8", marks=SLOW
        ),
        pytest.param("-N2 --ntasks-per-node=2", "./hybrid", "missing-launcher", "ranks=1 ", marks=SLOW),
        pytest.param("-N2 --ntasks-per-node=2", "mpirun.openmpi -np 2 ./hybrid", "idle-nodes", "ranks=2 ", marks=SLOW),
    ],
)
def test_a_wasted_run_is_one_warning(slurm_cluster, options, body, rule, prints):
    write_job(slurm_cluster, options, body)
    slurm_cluster.must("sbatch --wait job.sh")
    assert prints in slurm_cluster.path("job.out").read_text()

    for how in ((), ("--submit",)):
        found = [(each["rule"], each["severity"], each["location"]["line"]) for each in problems(slurm_cluster, *how)]
        assert found == [(rule, "warning", 3)]


def test_mpirun_under_srun_is_the_only_cause_and_its_fix_is_proven(slurm_cluster):
    write_job(slurm_cluster, "-N2 --ntasks-per-node=1", "OMP_NUM_THREADS=1 srun mpirun.openmpi -np 2 ./hybrid")
    assert [each["rule"] for each in problems(slurm_cluster)] == ["nested-launcher"]

    (finding,) = problems(slurm_cluster, "--submit")

    assert (finding["rule"], finding["fixes"][0]["proof"]) == ("nested-launcher", "proven")
    assert "node_rank" not in str(finding)


def test_a_hybrid_job_that_fits_has_no_warning(slurm_cluster):
    body = "export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK OMP_PLACES=cores\nsrun hostname\nsrun --mpi=pmix ./hybrid"
    write_job(slurm_cluster, "-N2 --ntasks-per-node=1 -c4", body)

    assert problems(slurm_cluster) + problems(slurm_cluster, "--submit") == []
