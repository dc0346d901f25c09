/* Functions of which GCC makes .cold, .part, .isra and .constprop pieces. */
#include "work.h"

struct pair { long used, unused; };
volatile long condition = 1;

__attribute__((cold, noinline)) void rarely(void) { condition = 1; }

NOINLINE void has_cold_half(void) {
    if (condition) {
        rarely();
        SPIN(CHUNK);
    }
}

static __attribute__((noinline)) void takes_constant(long rounds) { SPIN(rounds); }

static __attribute__((noinline)) long takes_struct(const struct pair *pair) {
    SPIN(pair->used);
    return 0;
}

void has_early_exit(long wanted) {
    if (__builtin_expect(!wanted, 1))
        return;
#define EIGHT(statement) statement statement statement statement statement statement statement statement
    EIGHT(SPIN(CHUNK / 16) SPIN(CHUNK / 16))
}

NOINLINE void run(struct pair *pair) {
    has_cold_half();
    takes_constant(CHUNK);
    takes_struct(pair);
    has_early_exit(condition);
    has_early_exit(!condition);
    KEEP_FRAME();
}

int main(void) {
    while (time_is_left())
        run(&(struct pair){CHUNK, 0});
}
