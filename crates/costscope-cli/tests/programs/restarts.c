// restarts N: replaces itself N times, each time while other threads are running.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *spin(void *unused) {
    for (;;) free(malloc(100));
    return unused;
}

int main(int count, char **arguments) {
    int left = count > 1 ? atoi(arguments[1]) : 0;
    if (left == 0) return puts("done") < 0;
    pthread_t thread;
    for (int i = 0; i < 4; i++) pthread_create(&thread, NULL, spin, NULL);
    usleep(100 * left);
    char next[16];
    snprintf(next, sizeof next, "%d", left - 1);
    return execl(arguments[0], arguments[0], next, NULL);
}
