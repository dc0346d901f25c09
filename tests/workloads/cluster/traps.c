/* Spends its time in the kernel, on breakpoints that it handles itself. */
#include <signal.h>

#include "../work.h"

static void on_trap(int number) {
    (void)number;
}

static NOINLINE void trap(void) {
    for (int round = 0; round < 10000; round++) __asm__ volatile("int3");
}

int main(void) {
    signal(SIGTRAP, on_trap);
    while (time_is_left()) trap();
}
