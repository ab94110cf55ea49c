// Two requests wait through one wrapper, for 0.3 and 0.6 s.

#include <pthread.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static volatile int phase, sink;

KEEP void await_phase(int wanted) {
    pthread_mutex_lock(&mutex);
    while (phase < wanted) pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex), sink++;
}

KEEP void read_row(void) { await_phase(1), sink++; }
KEEP void write_row(void) { await_phase(2), sink++; }
KEEP void *reader(void *unused) { return read_row(), unused; }
KEEP void *writer(void *unused) { return write_row(), unused; }

int main(void) {
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, reader, NULL), pthread_create(&threads[1], NULL, writer, NULL);
    for (int turn = 0; turn < 3; turn++) {
        usleep(300000);
        pthread_mutex_lock(&mutex), phase++, pthread_cond_broadcast(&changed), pthread_mutex_unlock(&mutex);
    }
    return pthread_join(threads[0], NULL) | pthread_join(threads[1], NULL);
}
