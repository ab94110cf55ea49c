// A service with a steady heap, which does 50 small jobs a second until its input ends. With an
// argument, it also starts five threads and one process a second.
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ENTRIES = 2000 };

static void *cache[ENTRIES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long sink;

__attribute__((noinline)) static void replace(void) {
    pthread_mutex_lock(&lock);
    void **entry = &cache[random() % ENTRIES];
    free(*entry), *entry = calloc(1, 16 + random() % 1000);
    pthread_mutex_unlock(&lock);
}

__attribute__((noinline)) static void *job(void *unused) {
    for (int step = 0; step < 10; step++) replace();
    for (int step = 0; step < 20000; step++) sink += step;
    return NULL;
}

static void *worker(void *unused) {
    for (;;) usleep(40000), job(NULL);
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    for (int turn = 0; poll(&(struct pollfd){.events = POLLIN}, 1, 40) == 0; turn++) {
        job(NULL);
        if (argc > 1 && turn % 5 == 0) pthread_create(&thread, NULL, job, NULL), pthread_join(thread, NULL);
        if (argc > 1 && turn % 25 == 0) fork() ? wait(NULL) : execlp("true", "true", NULL);
    }
}
