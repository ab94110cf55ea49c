#include "traced.h"

static pthread_barrier_t barrier;

FN void *brief(void *calls) {
    TIMES((long)calls) leaf();
    return NULL;
}
FN void short_lived(void) {
    for (long calls = 2; calls < 202; calls++) pthread_join(start_thread(brief, (void *)calls), NULL);
}

FN void *crowded(void *unused) {
    pthread_barrier_wait(&barrier);
    TIMES(5000) leaf();
    pthread_barrier_wait(&barrier);
    return unused;
}
FN void crowd(void) {
    pthread_t threads[24];
    pthread_barrier_init(&barrier, NULL, 24);
    TIMES(24) threads[turn] = start_thread(crowded, NULL);
    TIMES(24) pthread_join(threads[turn], NULL);
}

FN void *reader(void *unused) { return pthread_setname_np(pthread_self(), "reader"), leaf(), unused; }
FN void blocks(void) {
    pthread_barrier_wait(&barrier);
    for (;;) pause();
}
FN void *stays(void *unused) { return after(), blocks(), unused; }
// The second thread is named by another, and is still there at exit.
FN void named(void) {
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_join(start_thread(reader, NULL), NULL);
    pthread_t thread = start_thread(stays, NULL);
    pthread_barrier_wait(&barrier);
    pthread_setname_np(thread, "idler");
}

// Its hook lies lower on the stack than that of the call that ended the thread.
FN void cleanup(void *unused) {
    char room[4000];
    kept = room;
    leaf();
}
FN void destructor(void *unused) { after(); }
FN void quits(void) { pthread_exit(NULL); }
FN void *guarded(void *ending) {
    pthread_key_t key;
    pthread_key_create(&key, destructor), pthread_setspecific(key, &key);
    pthread_cleanup_push(cleanup, NULL);
    ((void (*)(void))ending)();
    pthread_cleanup_pop(0);
    return NULL;
}
FN void exits(void) { pthread_join(start_thread(guarded, quits), NULL); }
FN void cancelled(void) {
    void *result;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t thread = start_thread(guarded, blocks);
    pthread_barrier_wait(&barrier);
    pthread_cancel(thread), pthread_join(thread, &result);
    CHECK(result == PTHREAD_CANCELED);
}

FN void *restless(void *unused) {
    leaf(), pthread_barrier_wait(&barrier);
    for (;;) leaf();
}
FN void exits_among_busy(void) {
    pthread_barrier_init(&barrier, NULL, 3);
    TIMES(2) start_thread(restless, NULL);
    pthread_barrier_wait(&barrier);
}

FN void *survivor(void *first) { return pthread_join((pthread_t)first, NULL), leaf(), NULL; }
FN void main_exits_first(void) { start_thread(survivor, (void *)pthread_self()), quits(); }

int main(int argc, char **argv) {
    SCENARIO(short_lived);
    SCENARIO(crowd);
    SCENARIO(named);
    SCENARIO(exits);
    SCENARIO(cancelled);
    SCENARIO(exits_among_busy);
    SCENARIO(main_exits_first);
    return 2;
}
