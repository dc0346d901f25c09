/* Spends 70% and 30% of its time in two inlined functions. */
#include "work.h"

#ifndef MAJOR
#define MAJOR major_part
#endif
#ifndef MAJOR_TENTHS
#define MAJOR_TENTHS 7
#endif

/* It varies, or steps could keep pace with the samples and show only one part. */
static unsigned long rounds;

INLINE void MAJOR(void) {
    SPIN(MAJOR_TENTHS * rounds); /* major line */
}

INLINE void minor_part(void) {
    SPIN(3 * rounds); /* minor line */
}

NOINLINE void step(void) {
    MAJOR();
    minor_part();
}

NOINLINE void simulate(void) {
    for (unsigned noise = 1; time_is_left(); noise = noise * 1664525 + 1013904223) {
        rounds = 50000 + (noise >> 15);
        step();
    }
}

int main(void) {
    simulate();
    return 0;
}
