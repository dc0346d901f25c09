/* Loads a Go library, and calls it from a thread that is older than Go's signal handlers. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "../work.h"

static int (*volatile collect)(int);

static void *call(void *unused) {
    while (!collect) SPIN(CHUNK);
    printf("collected %d times\n", collect(20));
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, call, NULL);
    SPIN(200 * CHUNK);
    collect = dlsym(dlopen("./plugin.so", RTLD_NOW), "Collect");
    pthread_join(thread, NULL);
}
