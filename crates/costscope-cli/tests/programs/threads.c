#include "common.h"
#include <semaphore.h>
#include <sys/mman.h>
#include <threads.h>

FN void *worker(void *name) {
    if (name) pthread_setname_np(pthread_self(), name);
    TIMES(1000) leaf();
    kept = malloc(100);
    return NULL;
}
FN void start_red(void) { TIMES(2) pthread_join(start_thread(worker, "red"), NULL); }
FN void start_blue(void) { pthread_join(start_thread(worker, "blue"), NULL); }
FN void starters(void) { start_red(), start_blue(); }

FN void *foreman(void *unused) { return start_blue(), unused; }
FN void nested(void) { pthread_join(start_thread(foreman, NULL), NULL); }

FN void *contender(void *unused) {
    TIMES(500000) leaf(), free(malloc(3));
    return unused;
}
FN void contention(void) {
    pthread_t threads[8];
    TIMES(8) threads[turn] = start_thread(contender, NULL);
    TIMES(8) pthread_join(threads[turn], NULL);
}
FN void short_threads(void) { TIMES(3000) pthread_join(start_thread(worker, NULL), NULL); }

static pthread_key_t key;
FN void destructor(void *rounds_left) {
    leaf(), kept = malloc(30);
    pthread_setspecific(key, (char *)rounds_left - 1);
}
FN void *key_user(void *unused) { return pthread_setspecific(key, (void *)3), unused; }
FN void destructors(void) {
    pthread_key_create(&key, destructor);
    TIMES(20) pthread_join(start_thread(key_user, NULL), NULL);
}

static sem_t running;
FN void *endless(void *unused) {
    after(), sem_post(&running);
    for (;;) leaf(), free(malloc(16));
}
INLINE void start_endless_threads(void) {
    sem_init(&running, 0, 0);
    TIMES(3) start_thread(endless, NULL);
    TIMES(3) sem_wait(&running);
}
FN void early_exit(void) { start_endless_threads(); }
FN void changed_user(void) {
    start_endless_threads();
    // glibc has every thread make the change, by a signal of its own.
    TIMES(5) CHECK(setuid(getuid()) == 0);
    printf("%d\n", setuid(65534));
    pthread_join(start_thread(worker, NULL), NULL);
}

FN void *outliver(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    return spin(), NULL;
}
FN void main_exits_first(void) { start_thread(outliver, (void *)pthread_self()), pthread_exit(0); }

INLINE void block_all(void) {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_SETMASK, &all, NULL);
}
FN void *blocks_itself(void *unused) { return block_all(), spin(), unused; }
FN void *born_blocked(void *unused) { return spin(), unused; }
FN void blocked(void) {
    pthread_t first = start_thread(blocks_itself, NULL);
    block_all();
    pthread_join(start_thread(born_blocked, NULL), NULL), pthread_join(first, NULL);
}

FN int c11_worker(void *unused) { return spin(), -5; }
FN void c11(void) {
    thrd_t thread;
    int result;
    CHECK(thrd_create(&thread, c11_worker, NULL) == thrd_success);
    CHECK(thrd_join(thread, &result) == thrd_success && result == -5);
}

FN void *spinner(void *unused) { return spin(), kept = malloc(5), unused; }
FN void smallest_stack(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, sysconf(_SC_THREAD_STACK_MIN));
    CHECK(pthread_create(&thread, &attributes, spinner, NULL) == 0);
    pthread_join(thread, NULL);
}

// glibc starts the notifying thread itself.
FN void notified(union sigval unused) { leaf(), sem_post(&running); }
FN void timer_thread(void) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = notified};
    sem_init(&running, 0, 0);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL);
    sem_wait(&running);
}

FN void own_stacks(void) {
    enum { SIZE = 256 * 1024 };
    TIMES(3) {
        pthread_t thread;
        pthread_attr_t attributes;
        char *stack = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        pthread_attr_init(&attributes), pthread_attr_setstack(&attributes, stack, SIZE);
        CHECK(pthread_create(&thread, &attributes, worker, NULL) == 0);
        pthread_join(thread, NULL), munmap(stack, SIZE);
    }
}
FN void failed_start(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes), pthread_attr_setstacksize(&attributes, (size_t)1 << 60);
    CHECK(pthread_create(&thread, &attributes, worker, NULL) != 0);
    start_blue();
}
FN void *brief(void *unused) {
    FOR_CPU_SECONDS(0.002) TIMES(10000) sink++;
    return unused;
}
FN void brief_threads(void) { TIMES(100) pthread_join(start_thread(brief, NULL), NULL); }

int main(int argc, char **argv) {
    SCENARIO(starters);
    SCENARIO(nested);
    SCENARIO(contention);
    SCENARIO(short_threads);
    SCENARIO(destructors);
    SCENARIO(early_exit);
    SCENARIO(changed_user);
    SCENARIO(main_exits_first);
    SCENARIO(blocked);
    SCENARIO(c11);
    SCENARIO(smallest_stack);
    SCENARIO(timer_thread);
    SCENARIO(own_stacks);
    SCENARIO(failed_start);
    SCENARIO(brief_threads);
    return 2;
}
