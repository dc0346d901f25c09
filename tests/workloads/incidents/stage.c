/* Incidents with a known cause. A mode that knows its true figures prints them, one name and number a line. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../work.h"

#define PAGE 4096
#define MIB (1L << 20)

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static char *map(size_t bytes) { return mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

INLINE void touch(volatile char *memory, size_t bytes) {
    for (size_t at = 0; at < bytes; at += PAGE) memory[at] = 1;
}

static NOINLINE void remember(size_t bytes) { touch(map(bytes), bytes); }

static NOINLINE void scratch_work(size_t bytes) {
    char *memory = map(bytes);
    touch(memory, bytes);
    munmap(memory, bytes);
    KEEP_FRAME();
}

static NOINLINE void fill_huge(size_t bytes) {
    char *memory = (char *)(((size_t)map(bytes + 2 * MIB) + 2 * MIB) & -(2 * MIB));
    madvise(memory, bytes, MADV_HUGEPAGE);
    touch(memory, bytes);
}

/* One fault maps many pages of a file that is cached. */
static NOINLINE void read_mapped(const char *path, size_t bytes) {
    volatile char *file = mmap(0, bytes, PROT_READ, MAP_SHARED, open(path, O_RDONLY), 0);
    for (size_t at = 0; at < bytes; at += PAGE) (void)file[at];
    printf("read_mapped %zu\n", bytes);
}

static NOINLINE void three_pages(char *memory) { touch(memory, 3 * PAGE); }
static NOINLINE void one_page(char *memory) { touch(memory, PAGE); }

static void grow(void) {
    char *woven = map(256 * MIB);
    madvise(woven, 256 * MIB, MADV_NOHUGEPAGE);
    for (int round = 0; round < 128; round++, usleep(15000)) {
        remember(MIB);
        scratch_work(3 * MIB);
        fill_huge(2 * MIB);
        for (int cycle = 0; cycle < 128; cycle++, woven += 4 * PAGE) three_pages(woven), one_page(woven + 3 * PAGE);
    }
    printf("remember %ld\nscratch_work %ld\nfill_huge %ld\nthree_pages %ld\n", 128 * MIB, 384 * MIB, 256 * MIB, 192 * MIB);
}

static NOINLINE void compute(double seconds) {
    for (double end = now() + seconds; now() < end;) SPIN(CHUNK / 10);
}

/* With one length of sleep, it could always wake just before the scheduler's tick, and hardly wait for a CPU. */
static NOINLINE void serve_requests(double seconds) {
    for (double end = now() + seconds; now() < end; usleep(1000 + rand() % 4000)) SPIN(CHUNK);
}

static void print_delay(const char *name) {
    double ran, waited;
    FILE *statistics = fopen("/proc/self/schedstat", "r");
    if (fscanf(statistics, "%lf %lf", &ran, &waited) == 2) printf("%s %f\n", name, waited / 1e9);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static int peers[2];

static NOINLINE void rebuild_index(void) {
    pthread_mutex_lock(&lock);
    usleep(50000);
    pthread_mutex_unlock(&lock);
    KEEP_FRAME();
}

static NOINLINE void look_up(void) {
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    KEEP_FRAME();
}

static NOINLINE void *maintain(void *unused) {
    for (;; usleep(5000)) rebuild_index();
    return unused;
}

static NOINLINE void *answer(void *unused) {
    for (;; usleep(1000)) look_up();
    return unused;
}

static NOINLINE void *await_work(void *unused) {
    for (pthread_mutex_lock(&queue_lock);;) pthread_cond_wait(&has_work, &queue_lock);
    return unused;
}

static NOINLINE void *call_backend(void *unused) {
    for (char byte; read(peers[0], &byte, 1) > 0;) continue;
    return unused;
}

static NOINLINE void *back_off(void *unused) {
    for (;;) sleep(1000);
    return unused;
}

static NOINLINE void *save(void *unused) {
    for (int file = open("saved", O_WRONLY | O_CREAT, 0600); pwrite(file, "x", 1, 0) == 1; usleep(2000)) fsync(file);
    return unused;
}

static void hang(void) {
    void *(*bodies[])(void *) = {maintain, answer, call_backend, back_off, save, await_work, await_work, await_work, await_work};
    pthread_t thread;
    socketpair(AF_UNIX, SOCK_STREAM, 0, peers);
    for (size_t index = 0; index < sizeof bodies / sizeof *bodies; index++) pthread_create(&thread, 0, bodies[index], 0);
    pthread_join(thread, 0);
}

static NOINLINE void take_turn(int file, int microseconds) {
    flock(file, LOCK_EX);
    usleep(microseconds);
    flock(file, LOCK_UN);
    KEEP_FRAME();
}

static NOINLINE void keep_secret(int file) {
    for (;; usleep(2000)) take_turn(file, 30000);
}

static NOINLINE void stall(void) {
    sleep(3);
    KEEP_FRAME();
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    double amount = count > 2 ? atof(arguments[2]) : 0;
    if (!strcmp(mode, "grow")) {
        grow();
    } else if (!strcmp(mode, "burst")) {
        scratch_work(amount * MIB);
        sleep(3);
        remember(2 * MIB);
    } else if (!strcmp(mode, "leak")) {
        for (long leaked = 0; leaked < amount; leaked++, usleep(20000)) remember(MIB), scratch_work(2 * MIB);
        pause();
    } else if (!strcmp(mode, "allocate")) {
        sleep(3);
        touch(malloc(4 * MIB), PAGE);
    } else if (!strcmp(mode, "read")) {
        read_mapped("cached", amount * MIB);
    } else if (!strcmp(mode, "compute")) {
        compute(amount);
        print_delay("compute");
    } else if (!strcmp(mode, "serve")) {
        serve_requests(amount);
        print_delay("serve_requests");
    } else if (!strcmp(mode, "hang")) {
        hang();
    } else if (!strcmp(mode, "hold")) {
        keep_secret(open("shared", O_RDONLY));
    } else if (!strcmp(mode, "wait")) {
        for (int file = open("shared", O_RDONLY);; usleep(2000)) take_turn(file, 0);
    } else if (!strcmp(mode, "stall")) {
        /* So many blocks that the one that matters would hardly ever be chosen. */
        for (double end = now() + 1; now() < end;) usleep(20);
        stall();
    }
}
