/* In each of many threads, two functions with very long names call each other to a depth of their own. */
#include <pthread.h>

#include "work.h"

#define THREADS 80
#define JOIN(a, b) a##b
#define NAMED(a, b) JOIN(a, b)
#define TWICE(x) JOIN(x, x)
#define LONG TWICE(TWICE(TWICE(TWICE(TWICE(_of_a_node_in_the_syntax_tree_with_a_visitor_and_an_allocator_and_traits)))))
#define LEFT NAMED(left, LONG)
#define RIGHT NAMED(right, LONG)

void RIGHT(long depth);

NOINLINE void LEFT(long depth) {
    struct timespec used = {0};
    if (depth > 0) RIGHT(depth - 1);
    while (depth <= 0 && used.tv_nsec < 50000000) {
        SPIN(CHUNK);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
    KEEP_FRAME();
}

NOINLINE void RIGHT(long depth) {
    LEFT(depth - 1);
    KEEP_FRAME();
}

static void *run(void *depth) {
    LEFT((long)depth);
    return NULL;
}

int main(void) {
    for (long number = 0; number < THREADS; number++) {
        pthread_t thread;
        pthread_create(&thread, NULL, run, (void *)(3500 + 2 * number));
        pthread_join(thread, NULL);
    }
}
