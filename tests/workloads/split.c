/* Spends 70% and 30% of its time in two inlined functions. */
#include "work.h"

#ifndef MAJOR
#define MAJOR major_part
#endif
#ifndef MAJOR_TENTHS
#define MAJOR_TENTHS 7
#endif

INLINE void MAJOR(void) {
    SPIN(MAJOR_TENTHS * 110003); /* major line */
}

INLINE void minor_part(void) {
    SPIN(3 * 110003); /* minor line */
}

NOINLINE void step(void) {
    MAJOR();
    minor_part();
}

NOINLINE void simulate(void) {
    while (time_is_left())
        step();
}

int main(void) {
    simulate();
    return 0;
}
