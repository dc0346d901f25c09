/* Reads the clock for as many seconds as its argument, and prints the percentage of that in which it was held up. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
    double seconds = atof(arguments[count - 1]), last = now(), end = last + seconds, lost = 0;
    for (double time; (time = now()) < end; last = time) lost += time - last > 1e-6 ? time - last : 0;
    printf("%f\n", 100 * lost / seconds);
}
