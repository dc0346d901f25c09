/* Makes system calls that a stop could disturb, with no signal handler but one, and fails if any is. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../work.h"

#define EXPECT(condition)                                                                          \
    if (!(condition)) {                                                                            \
        fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, strerror(errno));              \
        exit(1);                                                                                   \
    }
enum { SIZE = 1 << 20 };

static unsigned char sent[SIZE], received[SIZE];
static volatile sig_atomic_t signals;

static void count_signal(int number) { signals += number == SIGRTMIN; }

/* Checks every byte, until the other end is closed. */
static void receive(int fd, int is_socket) {
    for (;;) {
        ssize_t len = is_socket ? recv(fd, received, SIZE, MSG_WAITALL) : read(fd, received, SIZE);
        if (len == 0) exit(0);
        EXPECT(len == SIZE || (len > 0 && !is_socket));
        for (ssize_t more; len < SIZE; len += more) EXPECT((more = read(fd, received + len, SIZE - len)) > 0);
        EXPECT(!memcmp(sent, received, SIZE));
    }
}

static void transfer(int is_socket) {
    int ends[2], status;
    EXPECT(!(is_socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)));
    pid_t reader = fork();
    if (!reader) {
        close(ends[1]);
        receive(ends[0], is_socket);
    }
    close(ends[0]);
    struct iovec parts[] = {{sent, 1000}, {sent, 0}, {sent + 1000, SIZE / 2}, {sent + 1000 + SIZE / 2, SIZE / 2 - 1000}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 4};
    for (int round = 0; round < 30; round++) {
        EXPECT(write(ends[1], sent, SIZE) == SIZE);
        EXPECT(writev(ends[1], parts, 4) == SIZE);
        EXPECT(!is_socket || sendmsg(ends[1], &message, 0) == SIZE);
    }
    close(ends[1]);
    EXPECT(waitpid(reader, &status, 0) == reader && status == 0);
}

static void wait_briefly(int poller) {
    struct epoll_event event;
    struct timespec moment = {0, 20000};
    sigset_t none;
    sigemptyset(&none);
    for (int round = 0; round < 200; round++) {
        EXPECT(sigtimedwait(&none, NULL, &moment) == -1 && errno == EAGAIN);
        EXPECT(!nanosleep(&moment, NULL));
    }
    /* Its SIGCHLD is ignored, and wakes only a process that is traced. */
    if (!fork()) _exit(0);
    EXPECT(epoll_wait(poller, &event, 1, 30) == 0 && wait(NULL) > 0);
}

/* Ignored signals keep coming for a minute, and must not put the timeout off. */
static void wait_among_signals(int poller) {
    struct epoll_event event;
    struct timespec before, after;
    pid_t sender = fork();
    for (int round = 0; !sender && round < 3000; round++) kill(getppid(), SIGWINCH), usleep(20000);
    if (!sender) _exit(0);
    clock_gettime(CLOCK_MONOTONIC, &before);
    EXPECT(epoll_wait(poller, &event, 1, 100) == 0);
    clock_gettime(CLOCK_MONOTONIC, &after);
    EXPECT(after.tv_sec - before.tv_sec + (after.tv_nsec - before.tv_nsec) / 1e9 >= 0.1);
    EXPECT(waitpid(sender, NULL, WNOHANG) == 0 && !kill(sender, SIGKILL) && wait(NULL) == sender);
}

static void control_job(void) {
    int status, before = signals;
    pid_t child = fork();
    if (!child) {
        for (int number = 0; number < 10; number++) sigqueue(getppid(), SIGRTMIN, (union sigval){0});
        raise(SIGSTOP);
        SPIN(CHUNK);
        _exit(7);
    }
    EXPECT(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status) && signals == before + 10);
    usleep(10000);
    EXPECT(waitpid(child, &status, WNOHANG) == 0 && !kill(child, SIGCONT));
    EXPECT(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
}

int main(void) {
    int zero = open("/dev/zero", O_RDONLY), random = open("/dev/urandom", O_RDONLY), poller = epoll_create1(0);
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART}, NULL);
    while (time_is_left()) {
        EXPECT(read(random, sent, SIZE) == SIZE);
        for (int round = 0; round < 100; round++) EXPECT(read(zero, received, SIZE) == SIZE);
        transfer(0);
        transfer(1);
        wait_briefly(poller);
        wait_among_signals(poller);
        control_job();
    }
}
