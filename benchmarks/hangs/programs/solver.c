/* MPI jobs in C: solver NAME ODD_RANK. A comment `at: NAME` marks the lines that are a right answer for that fault. */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define PHASE_SECONDS 120

static int rank, size, odd;
static volatile double field = 1;

/* Keep the CPU busy by the clock, so that a step lasts as long on a crowded machine as on a core of its own. */
static void relax(double seconds) {
    double end = MPI_Wtime() + seconds;
    while (MPI_Wtime() < end)                                              /* at: more_cells, twice_the_cells */
        for (int i = 0; i < 100000; i++) field = field * 0.5 + 1;          /* at: more_cells, twice_the_cells */
}

static double residual(void) {
    double mine = field, sum;
    MPI_Allreduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

static void exchange_halo(void) {
    double out = field, in;
    int right = (rank + 1) % size, left = (rank + size - 1) % size;
    MPI_Send(&out, 1, MPI_DOUBLE, right, 0, MPI_COMM_WORLD);
    MPI_Recv(&in, 1, MPI_DOUBLE, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* at: skipped_allreduce */
}

static void iterate(double seconds) {
    for (int step = 0; step < 400; step++) {
        relax(seconds);                                                    /* at: more_cells, twice_the_cells */
        residual();
    }
}

static void missing_input(void) {
    if (rank == odd && !fopen("random.state", "r")) {
        MPI_Finalize();                                                    /* at: missing_input */
        exit(1);
    }
    residual();
}

static void skipped_allreduce(void) {
    int ghost_cells = rank == odd ? 0 : 8;
    if (ghost_cells) residual();
    exchange_halo();
}

static void early_break(void) {
    for (int level = 0; level < 3; level++) {
        if (rank == odd && level == 2) break;
        residual();
    }
    MPI_Barrier(MPI_COMM_WORLD);                                           /* at: early_break */
}

static void lone_reduce(void) {
    double mine = field, sum;
    if (rank == odd) MPI_Reduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, odd, MPI_COMM_WORLD); /* at: lone_reduce */
}

static void signalled_collective(void) {
    int step = 3, latest;
    if (rank == odd) MPI_Allreduce(&step, &latest, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD); /* at: signalled_collective */
    MPI_Barrier(MPI_COMM_WORLD);
}

static void locked_output(void) {
    if (rank == odd) {
        flock(open("output.h5", O_CREAT | O_RDWR, 0644), LOCK_EX);
        flock(open("output.h5", O_RDONLY), LOCK_SH);                       /* at: locked_output */
    }
    exchange_halo();
    residual();
}

static void suspended(void) {
    if (rank == odd) raise(SIGSTOP);                                       /* at: suspended */
    residual();
}

static void more_cells(void) { iterate(rank == odd ? 0.36 : 0.3); }
static void twice_the_cells(void) { iterate(rank == odd ? 0.6 : 0.3); }
static void balanced(void) { iterate(0.3); }
static void long_solve(void) { iterate(PHASE_SECONDS); }

static void master_worker(void) {
    int task = 0;
    MPI_Status status;
    for (;;) {
        if (rank == odd) {
            MPI_Recv(&task, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
            MPI_Send(&task, 1, MPI_INT, status.MPI_SOURCE, 0, MPI_COMM_WORLD);
        } else {
            relax(20.0 + rank);
            MPI_Sendrecv_replace(&task, 1, MPI_INT, odd, 0, odd, 0, MPI_COMM_WORLD, &status);
        }
    }
}

static void write_restart(void) {
    if (rank == odd) {
        FILE *file = fopen("restart.dat", "w");
        for (double end = MPI_Wtime() + PHASE_SECONDS; MPI_Wtime() < end; rewind(file))
            for (int i = 0; i < 500000; i++) fprintf(file, "%d %.15g\n", i, field / (i + 1));
        fclose(file);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void partition_mesh(void) {
    int parts = size;
    if (rank == odd) relax(PHASE_SECONDS);
    MPI_Bcast(&parts, 1, MPI_INT, odd, MPI_COMM_WORLD);
}

static void last_to_finish(void) {
    if (rank == odd) relax(PHASE_SECONDS);
}

#define RUN(name) if (!strcmp(argv[1], #name)) name()

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    odd = atoi(argv[2]);
    exchange_halo();
    residual();
    dprintf(1, "ready\n");
    RUN(missing_input);
    RUN(skipped_allreduce);
    RUN(early_break);
    RUN(lone_reduce);
    RUN(signalled_collective);
    RUN(locked_output);
    RUN(suspended);
    RUN(more_cells);
    RUN(twice_the_cells);
    RUN(balanced);
    RUN(long_solve);
    RUN(master_worker);
    RUN(write_restart);
    RUN(partition_mesh);
    RUN(last_to_finish);
    MPI_Finalize();
}
