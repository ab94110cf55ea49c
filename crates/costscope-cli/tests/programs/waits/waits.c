// waits SCENARIO: waits for times that follow from its source. It prints `ready`, and starts at a line of input or at its end.

#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, used))

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both;
static int ends[2], sockets[2], is_ready;

static pthread_t start(void *(*run)(void *)) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes), pthread_attr_setstacksize(&attributes, 64 << 10);
    if (pthread_create(&thread, &attributes, run, NULL)) abort();
    return thread;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

KEEP void compact(void) {
    pthread_mutex_lock(&first);
    pthread_barrier_wait(&both);
    usleep(600000);
    pthread_mutex_unlock(&first);
}

KEEP void crunch(void) {
    pthread_mutex_lock(&second);
    pthread_barrier_wait(&both);
    for (double end = now() + 0.5; now() < end;) {}
    pthread_mutex_unlock(&second);
}

KEEP void *helper(void *unused) {
    compact();
    pthread_barrier_wait(&both), usleep(400000), write(ends[1], "a", 1);
    pthread_barrier_wait(&both), usleep(500000), write(sockets[1], "a", 1);
    pthread_barrier_wait(&both), usleep(450000);
    pthread_mutex_lock(&first), is_ready = 1, pthread_cond_signal(&changed), pthread_mutex_unlock(&first);
    crunch();
    return unused;
}

KEEP void lookup(pthread_mutex_t *lock) { pthread_mutex_lock(lock), pthread_mutex_unlock(lock); }
KEEP void update(void) { pthread_mutex_lock(&second), pthread_mutex_unlock(&second); }
KEEP void backoff(int len) { char room[len]; memset(room, 0, len), usleep(350000), write(-1, room, 0); }
KEEP void fetch(void) { char byte; read(ends[0], &byte, 1); }
KEEP void query(void) { poll(&(struct pollfd){sockets[0], POLLIN, 0}, 1, 60000); }
KEEP void shell_out(void) { waitpid(fork() ?: (usleep(400000), _exit(0), 0), NULL, 0); }

KEEP void await_result(void) {
    pthread_mutex_lock(&first);
    while (!is_ready) pthread_cond_wait(&changed, &first);
    pthread_mutex_unlock(&first);
}

KEEP void handle(void) {
    pthread_t thread = start(helper);
    pthread_barrier_wait(&both), lookup(&first);
    pthread_barrier_wait(&both), fetch();
    pthread_barrier_wait(&both), query();
    pthread_barrier_wait(&both), await_result();
    pthread_barrier_wait(&both), update();
    pthread_join(thread, NULL);
    backoff(3000), shell_out();
}

KEEP void *worker(void *unused) {
    for (pthread_mutex_lock(&second);;) pthread_cond_wait(&changed, &second);
    return unused;
}

KEEP void *event_loop(void *unused) {
    struct epoll_event event;
    for (int events = epoll_create1(0);;) epoll_wait(events, &event, 1, 50);
    return unused;
}

KEEP void *transfer(void *unused) {
    pthread_mutex_lock(&first), pthread_barrier_wait(&both), pthread_mutex_lock(&second);
    return unused;
}

KEEP void *audit(void *unused) {
    pthread_mutex_lock(&second), pthread_barrier_wait(&both), pthread_mutex_lock(&first);
    return unused;
}

static _Atomic long slept_us;

KEEP void *sleeper(void *unused) {
    double start = now();
    sleep(3);
    slept_us += (long)(1e6 * (now() - start));
    return unused;
}

// Prints how long its threads have slept, and lives on for a while without them.
KEEP void crowd(int count) {
    pthread_t threads[count];
    for (int i = 0; i < count; i++) threads[i] = start(sleeper);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    printf("%f\n", slept_us / 1e6), sleep(1);
}

int main(int count, char **arguments) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pthread_barrier_init(&both, NULL, 2), pipe(ends), socketpair(AF_UNIX, SOCK_STREAM, 0, sockets);
    if (!strcmp(arguments[1], "deadlock")) start(transfer), start(audit), usleep(900000);
    puts("ready"), fflush(stdout), getchar();
    if (!strcmp(arguments[1], "request")) handle();
    if (!strcmp(arguments[1], "crowd")) crowd(atoi(arguments[2]));
    if (!strcmp(arguments[1], "idle")) {
        for (int left = atoi(arguments[2]); left > 0; left--) start(worker);
        start(event_loop), backoff(16), backoff(16);
    }
    return 0;
}
