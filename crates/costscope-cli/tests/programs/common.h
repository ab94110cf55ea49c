// Each program runs the scenario that its first argument names.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// A function that stays whole and separate, so that its entries are those of the source.
#ifdef __clang__
#define FN __attribute__((noinline))
#else
#define FN __attribute__((noipa))
#endif
#define INLINE static inline __attribute__((always_inline))

#define TIMES(count) for (int turn = 0; turn < (count); turn++)
#define SCENARIO(name) \
    if (argc > 1 && !strcmp(argv[1], #name)) return name(), printf("%s done\n", #name), 0
#define CHECK(condition) \
    ((condition) ? (void)0 : (dprintf(1, "line %d: %s\n", __LINE__, #condition), _exit(99)))

static volatile long sink;
static void *volatile kept;

FN void leaf(void) { sink = sink + 1; }
FN void after(void) { sink = sink + 2; }

INLINE double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}
#define FOR_CPU_SECONDS(seconds) for (double end = cpu_seconds() + (seconds); cpu_seconds() < end;)

FN void spin(void) { FOR_CPU_SECONDS(0.2) TIMES(200000) sink = sink + 3; }

INLINE void say(const char *line) { puts(line), fflush(stdout); }

INLINE void wait_for_end_of_input(void) {
    for (char byte; read(0, &byte, 1) != 0;) {}
}

INLINE void reap(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
}

INLINE pthread_t start_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, argument) == 0);
    return thread;
}
