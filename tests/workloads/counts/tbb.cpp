// 300 times a parallel loop of a million iterations.
#include <tbb/parallel_for.h>

#include <cstdio>
#include <vector>

#include "../work.h"

NOINLINE void relax(std::vector<double> &values) {
    double *data = values.data();
    tbb::parallel_for(tbb::blocked_range<long>(0, values.size()), [=](const tbb::blocked_range<long> &range) {
        for (long i = range.begin(); i < range.end(); i++)
            data[i] = 1.0 / (data[i] * data[i] + 1.5);
    });
}

int main() {
    // Zeros are written by the C library, so the page faults belong to no loop of this program.
    std::vector<double> values(1000000);
    for (int repeat = 0; repeat < 300; repeat++) relax(values);
    printf("%f\n", values[7]);
}
