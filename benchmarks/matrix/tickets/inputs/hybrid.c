/* Each rank says how many ranks, threads and CPUs it has. */
#define _GNU_SOURCE
#include <mpi.h>
#include <omp.h>
#include <sched.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, size, threads = 0;
    cpu_set_t cpus;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CPU_ZERO(&cpus);
#pragma omp parallel
#pragma omp critical
    {
        cpu_set_t own;
        sched_getaffinity(0, sizeof own, &own);
        CPU_OR(&cpus, &cpus, &own);
        threads++;
    }
    printf("rank %d of %d: %d threads on %d CPUs\n", rank, size, threads, CPU_COUNT(&cpus));
    MPI_Finalize();
    return 0;
}
