// Built with -O2, and recorded by both `run` and `trace`.
#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static volatile int is_held;

__attribute__((noipa)) int take(void) { return pthread_mutex_lock(&mutex); }
static int (*volatile taker)(void) = take;

static void *hold(void *nothing) {
    pthread_mutex_lock(&mutex);
    is_held = 1;
    usleep(200000);
    pthread_mutex_unlock(&mutex);
    usleep(100000);
    return nothing;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, hold, NULL);
    while (!is_held) {}
    taker();
    return pthread_join(thread, NULL) != 0;
}
