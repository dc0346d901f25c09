/* Sets a handler and the default action in turn, as gnuplot does for each point. */
#include <signal.h>

#include "../work.h"

static void on_error(int number) {
    exit(number);
}

static NOINLINE void guarded(void) {
    for (int point = 0; point < 10000; point++) {
        signal(SIGFPE, on_error);
        signal(SIGFPE, SIG_DFL);
    }
}

int main(void) {
    while (time_is_left()) guarded();
}
