// cc -O1 -g -fdebug-prefix-map=$PWD=. version-1.c -o sample
// costscope run -o version-1.costscope ./sample größe
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#define CENTRE __attribute__((noipa))
void *volatile kept;
CENTRE void keep(void) { kept = malloc(100); }
CENTRE void pong(int steps);
CENTRE void ping(int steps) { if (steps) pong(steps - 1); }
CENTRE void pong(int steps) { ping(steps); }
CENTRE void spin(void) { while (clock() < 3 * CLOCKS_PER_SEC / 2) {} }
CENTRE void *work(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    for (int i = 0; i < 10; i++) keep();
    return unused;
}
int main(void) {
    pthread_t worker;
    pthread_create(&worker, 0, work, 0);
    pthread_join(worker, 0);
    if (!fork()) { keep(); _exit(0); }
    for (int i = 0; i < 100; i++) keep();
    ping(50);
    spin();
    return 3;
}
