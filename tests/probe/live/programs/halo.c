/* Rank 1 waits for a message that nobody sends, and the others wait for it in a reduction. */
#include <mpi.h>
#include <stdio.h>

__attribute__((noinline)) int exchange(int rank) {
    int value = 0, sum = 0;
    if (rank == 1) MPI_Recv(&value, 1, MPI_INT, 0, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* receives */
    MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); /* reduces */
    return sum;
}

int main(int count, char **arguments) {
    int rank, getpid(void);
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("%d %d\n", rank, getpid());
    fflush(stdout);
    return exchange(rank) + MPI_Finalize();
}
