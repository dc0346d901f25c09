/* Has a thread wait in each of several ways, for a second. */
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../work.h"

static int pipes[2], sockets[2];
static long word;

#define WAITER(name, call) static NOINLINE void *name(void *unused) { return (char *)unused + (call); }
WAITER(read_pipe, read(pipes[0], &word, 1))
WAITER(read_socket, read(sockets[0], &word, 1))
WAITER(read_event, read(eventfd(0, 0), &word, sizeof word))
WAITER(poll_one, poll(&(struct pollfd){sockets[0], POLLIN}, 1, -1))
WAITER(poll_two, poll((struct pollfd[]){{sockets[0], POLLIN}, {pipes[0], POLLIN}}, 2, -1))
WAITER(poll_none, poll(NULL, 0, 60000))

int main(void) {
    void *(*waiters[])(void *) = {read_pipe, read_socket, read_event, poll_one, poll_two, poll_none};
    pthread_t thread;
    if (pipe(pipes) || socketpair(AF_UNIX, SOCK_STREAM, 0, sockets)) return 1;
    for (int index = 0; index < 6; index++) pthread_create(&thread, NULL, waiters[index], NULL);
    sleep(1);
}
