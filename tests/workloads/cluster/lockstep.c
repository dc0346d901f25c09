/* Each rank works for less than a tick of the scheduler between reductions, and prints the CPU seconds of that work. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>

#include "../work.h"

static double used(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static NOINLINE double brief(double value) {
    for (int i = 0; i < 400000; i++) value = 0.999 * value + 1.0;
    return value;
}

int main(int count, char **arguments) {
    double own = 1, sum, seconds = 0;
    MPI_Init(&count, &arguments);
    for (int step = 0; step < 500; step++) {
        double before = used();
        own = brief(own);
        seconds += used() - before;
        MPI_Allreduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    printf("%f\n", seconds);
    return MPI_Finalize();
}
