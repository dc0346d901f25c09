/* What programs do that a sampler inside them must bear: habits CASE. Each prints what any disturbance would change. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "../work.h"

static NOINLINE void work(int chunks) { SPIN((unsigned long)chunks * CHUNK); }

static void print_status(const char *key) {
    char line[256];
    FILE *status = fopen("/proc/thread-self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, key, strlen(key))) fputs(line, stdout);
    fclose(status);
}

static int ends[2];
static atomic_int is_done, short_writes, interruptions;
static char block[1 << 20];

static void *write_blocks(void *unused) {
    while (!is_done) short_writes += write(ends[1], block, sizeof block) != sizeof block;
    close(ends[1]);
    return unused;
}

static void *read_slowly(void *unused) {
    static char part[1 << 16];
    while (read(ends[0], part, sizeof part) > 0) usleep(50);
    return unused;
}

static void *wait_for_nothing(void *unused) {
    struct epoll_event event;
    for (int set = epoll_create1(0); !is_done;) interruptions += epoll_wait(set, &event, 1, 100) < 0;
    return unused;
}

/* Signals that are ignored come while threads are in calls that any signal would cut short. */
static void calls(void) {
    void *(*bodies[])(void *) = {write_blocks, read_slowly, wait_for_nothing, wait_for_nothing};
    pthread_t threads[4];
    if (pipe2(ends, O_CLOEXEC)) exit(2);
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, bodies[i], NULL);
    for (int round = 0; round < 100; round++) {
        for (int i = 0; i < 4; i++)
            if (!fork()) kill(getppid(), SIGWINCH), usleep(1000), _exit(0);
        work(2);
        while (wait(NULL) > 0) {}
    }
    is_done = 1;
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    printf("%d short writes, %d interruptions\n", short_writes, interruptions);
}

static volatile sig_atomic_t ticks;
static void tick(int unused) { ticks++; }

static void *change_groups(void *unused) {
    work(100);
    /* The C library tells the other threads by the sampler's own signal. */
    printf("setgid %d\n", setgid(getgid()));
    return unused;
}

/* It profiles itself, takes every signal that it can, and then blocks them all. */
static void signals(void) {
    for (int number = 1; number <= SIGRTMAX; number++)
        if (number != SIGSEGV && number != SIGTRAP) signal(number, tick);
    work(200);
    printf("%d unasked\n", ticks);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
    while (ticks < 20) work(1);
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, change_groups, NULL);
    pthread_join(thread, NULL);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    work(200);
    printf("%d pending\n", sigtimedwait(&all, NULL, &(struct timespec){0}));
}

/* It finds no descriptor, variable, thread or tracer of ours, and closes everything. */
static void alone(void) {
    for (int fd = 3; fd < 1024; fd++)
        if (!close(fd)) printf("%d was open\n", fd);
    work(300);
    printf("next descriptor %d, preloaded %d\n", dup(0), getenv("LD_PRELOAD") || getenv("LD_AUDIT"));
    print_status("Threads");
    print_status("TracerPid");
}

/* From here on, any call but read, write, exit and sigreturn kills it. */
static void seccomp(void) {
    work(200);
    if (!fork()) {
        work(20);
        prctl(PR_SET_SECCOMP, 1);
        work(200);
        syscall(SYS_exit, write(1, "confined\n", 9) != 9);
    }
    int status;
    wait(&status);
    printf("status %d\n", status);
}

static void run(char *const *arguments, char *const *environment) {
    pid_t child;
    int status = -1, error = posix_spawn(&child, arguments[0], NULL, NULL, arguments, environment);
    if (!error) waitpid(child, &status, 0);
    printf("%s: error %d, status %d\n", arguments[0], error, status);
}

/* Programs that do not start, one with no environment, and one under a debugger. */
static void programs(void) {
    char *none[] = {NULL};
    work(200);
    run((char *[]){"/usr/bin/env", NULL}, none);
    run((char *[]){"/nowhere", NULL}, none);
    run((char *[]){"/tmp", NULL}, none);
    printf("%d\n", execv("/tmp", (char *[]){"tmp", NULL}) < 0 ? errno : 0);
    print_status("TracerPid");
    pid_t child = fork();
    if (!child) {
        if (!ptrace(PTRACE_TRACEME, 0, 0, 0)) execl("/bin/true", "true", NULL);
        _exit(9);
    }
    int status;
    while (waitpid(child, &status, 0) > 0 && WIFSTOPPED(status)) ptrace(PTRACE_CONT, child, 0, 0);
    printf("debugged %d\n", status);
}

/* It fits into the usual limit of locked memory. */
static void locked(void) {
    work(200);
    printf("mlockall %d\n", mlockall(MCL_CURRENT));
    work(50);
}

/* It has stacks for signals that it never needs: one that no handler uses, and the smallest that the kernel accepts. */
static void cramped(void) {
    static char memory[1 << 16];
    sigaltstack(&(stack_t){memory, 0, sizeof memory}, NULL);
    work(150);
    printf("sigaltstack %ld\n", syscall(SYS_sigaltstack, &(stack_t){memory + sizeof memory - 2048, 0, 2048}, NULL));
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_ONSTACK}, NULL);
    work(150);
    printf("touched %d\n", !!memcmp(memory, memory + 1, sizeof memory - 1));
}

#ifdef __GLIBC__
static void fiber(void) { work(300); }

/* It works on a coroutine's stack that has little room, and finds no stack for signals. */
static void coroutine(void) {
    static char memory[1 << 16];
    static ucontext_t outside, inside;
    enum { ROOM = 1024 };
    stack_t of_signals;
    sigaltstack(NULL, &of_signals);
    work(1);
    getcontext(&inside);
    inside.uc_stack = (stack_t){memory + sizeof memory - ROOM, 0, ROOM};
    inside.uc_link = &outside;
    makecontext(&inside, fiber, 0);
    swapcontext(&outside, &inside);
    printf("disabled %d, touched %d\n", of_signals.ss_flags == SS_DISABLE, !!memcmp(memory, memory + 1, sizeof memory - ROOM - 1));
}
#endif

static void greedy(int unused) {
    volatile char frame[2 << 20];
    stack_t of_signals;
    sigaltstack(NULL, &of_signals);
    printf("on a signal stack %d\n", of_signals.ss_flags == SS_ONSTACK);
    for (size_t i = sizeof frame; i; i--) frame[i - 1] = 1;
    ticks++;
}

static void *await_signal(void *unused) {
    is_done = 1;
    while (!ticks) usleep(1000);
    return unused;
}

/* A handler that asks for a signal stack comes to a thread that is older, and has none. */
static void late(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, await_signal, NULL);
    do work(200);
    while (!is_done);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = greedy, .sa_flags = SA_ONSTACK}, NULL);
    pthread_kill(thread, SIGUSR1);
    pthread_join(thread, NULL);
    struct sigaction action;
    sigaction(SIGUSR1, NULL, &action);
    printf("handled %d, by its own %d\n", ticks, action.sa_handler == greedy);
}

static void *await_two(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    is_done = 1;
    while (is_done != 2) usleep(1000);
    pthread_sigmask(SIG_UNBLOCK, &all, NULL);
    return unused;
}

static void print_mask(int unused) { print_status("SigBlk"); }

/* As above, but three signals come at once. The kernel stacks their frames before any handler runs. */
static void together(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, await_two, NULL);
    do work(200);
    while (!is_done);
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = print_mask, .sa_flags = SA_ONSTACK}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = greedy, .sa_flags = SA_ONSTACK}, NULL);
    signal(SIGUSR2, greedy);
    pthread_kill(thread, SIGHUP), pthread_kill(thread, SIGUSR1), pthread_kill(thread, SIGUSR2);
    is_done = 2;
    pthread_join(thread, NULL);
    printf("handled %d\n", ticks);
}

static atomic_int cleanups;
static void clean_up(int *unused) { cleanups++; }

static void *sleep_for_ever(void *unused) {
    __attribute__((cleanup(clean_up))) int guard = 0;
    for (is_done = 1;;) pause();
    return unused;
}

/* A signal and a cancellation come together, which on one CPU they always do. */
static void cancelled(void) {
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    work(200);
    for (int round = 0; round < 50; round++) {
        pthread_t thread;
        is_done = 0;
        pthread_create(&thread, NULL, sleep_for_ever, NULL);
        do usleep(1000);
        while (!is_done);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = tick, .sa_flags = round % 2 ? 0 : SA_ONSTACK}, NULL);
        pthread_kill(thread, SIGUSR1);
        pthread_cancel(thread);
        pthread_join(thread, NULL);
    }
    printf("%d cleanups\n", cleanups);
}

static void leave_thread(int unused) { print_status("SigBlk"), pthread_exit(NULL); }

static void *suspend_for_two(void *unused) {
    __attribute__((cleanup(clean_up))) int guard = 0;
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    is_done = 1;
    while (is_done != 2) usleep(1000);
    sigemptyset(&signals), sigaddset(&signals, SIGINT);
    sigsuspend(&signals);
    return unused;
}

/* Two signals end a wait that has its own mask. The inner handler unwinds through both frames. */
static void suspended(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, suspend_for_two, NULL);
    do work(200);
    while (!is_done);
    signal(SIGUSR2, leave_thread);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_ONSTACK}, NULL);
    pthread_kill(thread, SIGUSR1), pthread_kill(thread, SIGUSR2);
    is_done = 2;
    pthread_join(thread, NULL);
    printf("%d cleanups\n", cleanups);
}

/* What it ignores stays so in the programs that it starts. */
static void ignoring(void) {
    signal(SIGTRAP, SIG_IGN);
    work(200);
    printf("status %d\n", system("kill -TRAP $$"));
}

/* One handler asks for the signal stack, and that of its own traps does not. */
static void trapping(void) {
    static char memory[1 << 16];
    sigaltstack(&(stack_t){memory, 0, sizeof memory}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_ONSTACK}, NULL);
    signal(SIGTRAP, greedy);
    work(300);
    raise(SIGTRAP);
}

/* Its own timer runs out at every tick. */
static void profiled(void) {
    signal(SIGPROF, tick);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    while (time_is_left()) work(1);
}

static void *nothing(void *unused) { return unused; }

static NOINLINE void *brief(void *unused) {
    SPIN(CHUNK / 2);
    return unused;
}

/* Each thread lives for far less than a tick. */
static void mayflies(void) {
    for (pthread_t thread; time_is_left(); pthread_join(thread, NULL)) pthread_create(&thread, NULL, brief, NULL);
}

static NOINLINE void *shift(void *unused) {
    SPIN(CHUNK + rand() % (20 * CHUNK));
    return unused;
}

static double cpu_seconds(clockid_t clock) {
    struct timespec used;
    clock_gettime(clock, &used);
    return used.tv_sec + used.tv_nsec / 1e9;
}

/* Each thread lives for about a period of sampling. It prints the CPU time of them all. */
static void shifts(void) {
    for (pthread_t thread; time_is_left(); pthread_join(thread, NULL)) pthread_create(&thread, NULL, shift, NULL);
    printf("%f\n", cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_seconds(CLOCK_THREAD_CPUTIME_ID));
}

/* Timers count against the limit of pending signals, and must not pile up. */
static void churn(void) {
    work(200);
    for (int round = 0; round < 3000; round++) {
        pthread_t thread;
        pthread_create(&thread, NULL, nothing, NULL);
        pthread_join(thread, NULL);
    }
    char line[256];
    int timers = 0;
    for (FILE *list = fopen("/proc/self/timers", "r"); list && fgets(line, sizeof line, list);) timers += !strncmp(line, "ID", 2);
    printf("many timers %d\n", timers > 100);
}

int main(int count, char **arguments) {
    struct { const char *name; void (*run)(void); } cases[] = {
        {"calls", calls}, {"signals", signals}, {"alone", alone}, {"seccomp", seccomp},
        {"programs", programs}, {"locked", locked}, {"cramped", cramped}, {"profiled", profiled}, {"mayflies", mayflies}, {"late", late}, {"churn", churn},
        {"trapping", trapping}, {"shifts", shifts}, {"together", together}, {"cancelled", cancelled}, {"ignoring", ignoring},
        {"suspended", suspended},
#ifdef __GLIBC__
        {"coroutine", coroutine},
#endif
    };
    setvbuf(stdout, NULL, _IONBF, 0);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (!strcmp(arguments[1], cases[i].name)) return cases[i].run(), 0;
    return 2;
}
