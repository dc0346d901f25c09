/* Spends its time in the kernel in three ways, and prints the CPU time of each function. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../work.h"

enum { SIZE = 64 << 20, PAGE = 4096 };
static char *buffer;

static NOINLINE void solve(void) { SPIN(20 * CHUNK); }

static NOINLINE void many_calls(void) {
    int null = open("/dev/null", O_WRONLY);
    for (int i = 0; i < 100000 && write(null, &i, sizeof i) > 0; i++) {}
    close(null);
    KEEP_FRAME();
}

static NOINLINE void one_long_call(void) {
    buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    munmap(buffer, SIZE);
    KEEP_FRAME();
}

static NOINLINE void page_faults(void) {
    buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(buffer, SIZE, MADV_NOHUGEPAGE);
    for (int i = 0; i < SIZE; i += PAGE) buffer[i] = 1;
    munmap(buffer, SIZE);
    KEEP_FRAME();
}

int main(void) {
    void (*parts[])(void) = {solve, many_calls, one_long_call, page_faults};
    const char *names[] = {"solve", "many_calls", "one_long_call", "page_faults"};
    clock_t spent[4] = {0};
    while (time_is_left())
        for (int i = 0; i < 4; i++) {
            spent[i] -= clock();
            parts[i]();
            spent[i] += clock();
        }
    for (int i = 0; i < 4; i++) printf("%s %f\n", names[i], (double)spent[i] / CLOCKS_PER_SEC);
}
