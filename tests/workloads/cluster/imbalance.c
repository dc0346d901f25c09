/* The last rank has twice the work of the others. Each prints its rank, and its CPU seconds outside and inside MPI. */
#include <mpi.h>
#include <stdio.h>

#include "../work.h"

static NOINLINE void interior(void) { SPIN(8 * CHUNK); }

static NOINLINE void boundary(void) { SPIN(8 * CHUNK); }

static NOINLINE int is_converged(int is_done) {
    int all;
    MPI_Allreduce(&is_done, &all, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD); /* line 13 */
    return all;
}

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

int main(int count, char **arguments) {
    int rank, size, is_done = 0;
    double compute = 0, mpi = 0;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    while (!is_done) {
        double began = cpu_seconds();
        interior();
        if (rank == size - 1) boundary();
        double computed = cpu_seconds();
        is_done = is_converged(!time_is_left());
        compute += computed - began;
        mpi += cpu_seconds() - computed;
    }
    printf("%d %f %f\n", rank, compute, mpi);
    fflush(stdout);
    if (count > 1 && rank == 0) MPI_Abort(MPI_COMM_WORLD, 3);
    if (count > 1) for (;;) interior();
    MPI_Finalize();
}
