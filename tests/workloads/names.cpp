// Templates, overloads, local functions and lambdas.
#include <vector>

#include "work.h"

namespace geometry {
template <typename Number> struct Grid {
    __attribute__((always_inline)) void relax(const std::vector<Number> &) { SPIN(CHUNK); }
    NOINLINE void solve(const std::vector<Number> &cells, int) {
        relax(cells);
        KEEP_FRAME();
    }
};

NOINLINE void area(int) { SPIN(CHUNK + 1); }
NOINLINE void area(double) { SPIN(CHUNK + 2); }

INLINE void local_helper() { SPIN(CHUNK + 3); }

NOINLINE void survey() {
    auto measure = []() __attribute__((always_inline)) { local_helper(); };
    measure();
}
} // namespace geometry

int main() {
    std::vector<double> cells(4);
    while (time_is_left()) {
        geometry::Grid<double>().solve(cells, 1);
        geometry::area(1);
        geometry::area(1.0);
        geometry::survey();
    }
}
