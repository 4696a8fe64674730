/* An OpenMP program with no MPI. */
#include <stdio.h>

int main(void) {
    int threads = 0;
#pragma omp parallel reduction(+ : threads)
    threads++;
    printf("finished with %d threads\n", threads);
    return 0;
}
