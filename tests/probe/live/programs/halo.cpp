// halo.c in C++.
#include <mpi.h>
#include <unistd.h>

#include <cstdio>
#include <vector>

namespace solver {
template <typename T> struct Grid {
    std::vector<T> cells{0, 0};
    __attribute__((noinline)) T exchange(int rank) {
        if (rank == 1) MPI_Recv(&cells[0], 1, MPI_INT, 0, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // receives
        MPI_Allreduce(&cells[0], &cells[1], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); // reduces
        return cells[1];
    }
};
}

int main(int count, char **arguments) {
    int rank;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    std::printf("%d %d\n", rank, getpid());
    std::fflush(stdout);
    return solver::Grid<int>().exchange(rank) + MPI_Finalize();
}
