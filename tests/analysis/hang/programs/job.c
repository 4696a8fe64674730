/* An MPI job in which rank 2 departs from the others, in the way that the argument names. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, value = 1, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *mode = argv[1];
    puts("ready");
    fflush(stdout);
    while (!strcmp(mode, "master")) {
        if (rank == 0) {
            MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else {
            for (volatile long i = 0; i < 4000000000; i++);
            MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        }
    }
    for (;;) {
        if (!strcmp(mode, "ring"))
            MPI_Recv(&value, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 2 && !strcmp(mode, "recv"))
            MPI_Recv(&value, 1, MPI_INT, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* recv */
        if (rank == 2 && !strcmp(mode, "sleep"))
            sleep(100000); /* sleep */
        if (rank == 2 && !strcmp(mode, "finalize"))
            return MPI_Finalize(); /* finalize */
        usleep(rank == 2 && !strcmp(mode, "slow") ? 120000 : 100000); /* slow */
        MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
}
