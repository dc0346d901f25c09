/* OpenMP regions. The argument chooses one. */
#include <omp.h>
#include <stdio.h>
#include <string.h>

#include "../work.h"

static NOINLINE void relax(int chunks) {
#pragma omp parallel for /* line 9 */
    for (int chunk = 0; chunk < chunks; chunk++) {
        SPIN(CHUNK / 100);
    }
    KEEP_FRAME();
}

static NOINLINE void fine_grid(int chunks) {
    relax(3 * chunks);
    KEEP_FRAME();
}

static NOINLINE void coarse_grid(int chunks) {
    relax(chunks);
    KEEP_FRAME();
}

/* One thread does all the work. */
static NOINLINE void lopsided(int worker) {
#pragma omp parallel /* line 28 */
    if (omp_get_thread_num() == worker) {
        SPIN(300 * CHUNK);
    }
    KEEP_FRAME();
}

static NOINLINE void serial(void) { SPIN(100 * CHUNK); }

static NOINLINE void inner(void) {
#pragma omp parallel num_threads(2)
    SPIN(100 * CHUNK);
    KEEP_FRAME();
}

static NOINLINE void nested(void) {
    omp_set_max_active_levels(2);
#pragma omp parallel num_threads(2)
    {
        inner();
        KEEP_FRAME();
    }
    KEEP_FRAME();
}

static NOINLINE void tasks(void) {
#pragma omp parallel
#pragma omp single
    for (int task = 0; task < 50; task++) {
#pragma omp task
        SPIN(CHUNK);
    }
    KEEP_FRAME();
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    int number = count > 2 ? atoi(arguments[2]) : 0;
    while (time_is_left()) {
        if (!strcmp(mode, "grids")) {
            fine_grid(number);
            coarse_grid(number);
        } else if (!strcmp(mode, "lopsided")) {
            lopsided(number);
        } else if (!strcmp(mode, "phases")) {
            serial();
            relax(20000);
        } else if (!strcmp(mode, "nested")) {
            nested();
        } else {
            tasks();
        }
    }
}
