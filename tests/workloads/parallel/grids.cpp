// One parallel loop with two callers, in OpenMP or, with -DTBB, in oneTBB.
#ifdef TBB
#include <tbb/parallel_for.h>
#endif

#include "../work.h"

namespace solver {
NOINLINE void relax(int chunks) {
#ifdef TBB
    tbb::parallel_for(0, chunks, [](int) { SPIN(CHUNK / 100); });
#else
#pragma omp parallel for
    for (int chunk = 0; chunk < chunks; chunk++) {
        SPIN(CHUNK / 100);
    }
#endif
    KEEP_FRAME();
}
} // namespace solver

NOINLINE void fine_grid() {
    solver::relax(6000);
    KEEP_FRAME();
}

NOINLINE void coarse_grid() {
    solver::relax(2000);
    KEEP_FRAME();
}

int main() {
    while (time_is_left()) {
        fine_grid();
        coarse_grid();
    }
}
