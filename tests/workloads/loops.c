/* A loop that the compiler vectorizes inside another, and one that it cannot. */
#include "work.h"

#define CELLS 2048
float grid[CELLS], source[CELLS];

NOINLINE void sweep(int rounds) {
    for (int round = 0; round < rounds; round++) { /* outer */
        for (int cell = 0; cell < CELLS; cell++) { /* inner */
            grid[cell] = grid[cell] * 0.5f + source[cell];
        }
        __asm__ volatile("" ::: "memory");
    }
}

INLINE float chain(float value, int steps) {
    for (int step = 0; step < steps; step++) { /* chained */
        value = value * 0.5f + 1;
    }
    return value;
}

NOINLINE void settle(int steps) {
    source[0] = chain(source[1], steps);
}

int main(void) {
    while (time_is_left()) {
        sweep(2000);
        settle(300000);
    }
}
