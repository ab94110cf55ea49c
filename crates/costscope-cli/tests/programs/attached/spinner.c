// spinner [serve]: burns 0.2 s of CPU time under each of several stacks. With `serve`, it does so for each line of input.

#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, used))

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

KEEP void spin(void) {
    for (double end = cpu_seconds() + 0.2; cpu_seconds() < end;)
        for (volatile int i = 0; i < 200000; i++) {}
}

static inline __attribute__((always_inline)) void inlined(void) { spin(); }

KEEP void direct(void) { inlined(); }

KEEP int compare(const void *a, const void *b) { return spin(), a != b; }

KEEP void on_signal(int number) { spin(); }

KEEP void deep(int depth) {
    volatile char frame[1000] = {0};
    depth ? deep(depth - 1) : spin();
    frame[0]++;
}

KEEP void *in_thread(void *unused) { return prctl(PR_SET_NAME, "worker"), spin(), unused; }

KEEP void in_child(void) { spin(), _exit(0); }

KEEP void asleep(void) { usleep(100000); }

KEEP void work(void) {
    pthread_t thread;
    int pair[2] = {0};
    direct(), deep(300), asleep();
    qsort(pair, 2, sizeof *pair, compare);
    signal(SIGUSR1, on_signal), raise(SIGUSR1);
    pthread_create(&thread, NULL, in_thread, NULL), pthread_join(thread, NULL);
    fork() ? (void)wait(NULL) : in_child();
}

int main(int count, char **arguments) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (count == 1) return work(), puts("done"), 3;
    puts("ready"), fflush(stdout);
    for (char line[80]; fgets(line, sizeof line, stdin); puts("done"), fflush(stdout)) work();
    return 0;
}
