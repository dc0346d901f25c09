/* A library that keeps a program from its first instruction for 30 ms of CPU time. */
#include "work.h"

__attribute__((constructor)) void start_slowly(void) {
    while (clock() < 0.03 * CLOCKS_PER_SEC) {
        SPIN(CHUNK);
    }
}
