/* Waits in the way that its argument names, three calls below main. It prints a line once it is about to. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone))
static volatile sig_atomic_t received, finished;
static char block[1 << 20];

static void count(int number) { received++; }
static void finish(int number) { finished = 1; }
KEEP static void handler(int number) { for (;;) pause(); }

KEEP static void inner(const char *mode) {
    struct epoll_event event;
    struct timeval limit = {1000, 0};
    struct timespec now;
    int ends[2];
    signal(SIGRTMIN, count);
    signal(SIGRTMIN + 1, finish);
    signal(SIGUSR1, handler);
    puts("ready");
    fflush(stdout);
    if (!strcmp(mode, "sleep")) sleep(1000); /* sleeps */
    if (!strcmp(mode, "spin")) while (!finished); /* spins */
    if (!strcmp(mode, "clock")) while (!finished) clock_gettime(CLOCK_MONOTONIC, &now);
    if (!strcmp(mode, "handler")) raise(SIGUSR1);
    if (!strcmp(mode, "epoll")) epoll_wait(epoll_create1(0), &event, 1, -1);
    if (!strcmp(mode, "write") && !pipe(ends)) received = write(ends[1], block, sizeof block);
    if (!strcmp(mode, "socket") && !socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) {
        setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
        received = read(ends[0], block, 1);
    }
    /* The parent of a vfork is in state D until its child has ended. */
    if (!strcmp(mode, "vfork") && !vfork()) _exit(read(0, block, 1));
    printf("%d\n", received);
}

KEEP static void middle(const char *mode) {
    volatile char large[1 << 20];
    large[0] = 0;
    inner(mode); /* calls inner */
    large[1] = large[0];
}

KEEP static void *worker(void *mode) {
    middle(mode);
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t thread;
    if (count > 2 && !pthread_create(&thread, NULL, worker, arguments[1])) return pthread_join(thread, NULL);
    middle(arguments[1]); /* calls middle */
    return 0;
}
