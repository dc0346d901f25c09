// Leaks beside a hundred times as much churn, through each of an allocator's doors.
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <new>

#include "../work.h"

static void *volatile kept;
static volatile size_t absurd = size_t{1} << 60;
constexpr size_t KIB = 1024;

// A `realloc` that fails frees nothing.
NOINLINE void leak() { kept = realloc(kept = malloc(32 * KIB), absurd); }
NOINLINE void leak_objects() { kept = new char[16 * KIB]; }

NOINLINE void leak_aligned() {
    void *memory;
    if (posix_memalign(&memory, 64, 16 * KIB) == 0) kept = memory;
}

NOINLINE void churn() {
    kept = calloc(2, 16 * KIB);
    kept = realloc(kept, 1568 * KIB);
    free(kept);
    kept = new char[1600 * KIB];
    delete[] static_cast<char *>(kept);
}

int main(int count, char **arguments) {
    while (count > 1 && !strcmp(arguments[1], "forever")) free(kept = malloc(64));
    while (count > 1 && access(arguments[1], F_OK)) usleep(10000);
    for (int round = 0; round < 2048; round++, usleep(200)) leak(), leak_objects(), leak_aligned(), churn();
    // The exception must get past the probes.
    try {
        if (!getenv("NEVER_THROWS")) kept = new char[absurd];
    } catch (const std::bad_alloc &) {
    }
    printf("leak %zu\nleak_objects %zu\nleak_aligned %zu\n", 2048 * 32 * KIB, 2048 * 16 * KIB, 2048 * 16 * KIB);
}
