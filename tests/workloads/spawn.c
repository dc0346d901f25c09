/* spawn RATE PROGRAM: runs the program so many times a second. */
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <time.h>

int main(int count, char **arguments) {
    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    signal(SIGCHLD, SIG_IGN);
    while (count > 2 && !posix_spawn(0, arguments[2], 0, 0, arguments + 2, 0)) {
        next.tv_nsec += 1000000000 / atoi(arguments[1]);
        next.tv_sec += next.tv_nsec / 1000000000;
        next.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, 0);
    }
    return 1;
}
