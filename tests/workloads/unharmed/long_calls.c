/* Makes two system calls that each compute for long, the first before anything else. Prints the CPU time of each. */
#include <stdio.h>
#include <sys/random.h>
#include <time.h>

#include "../work.h"

static char buffer[192 << 20];

static double used(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static NOINLINE int first_call(void) { return getrandom(buffer, sizeof buffer, 0) != sizeof buffer; }
static NOINLINE int second_call(void) { return getrandom(buffer + 1, sizeof buffer - 1, 0) != sizeof buffer - 1; }

int main(void) {
    double began = used();
    int has_failed = first_call();
    double between = used();
    has_failed |= second_call();
    printf("first_call %f\nsecond_call %f\n", between - began, used() - between);
    return has_failed;
}
