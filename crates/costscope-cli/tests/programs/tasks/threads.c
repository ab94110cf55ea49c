#include "burn.h"
#include <sched.h>
#include <semaphore.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <threads.h>

#define WORKER(name) FN void *name(void *argument)
#define INDEX ((long)argument)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_spinlock_t spinlock;
static pthread_barrier_t barrier;
static sem_t semaphore;
static int waiting, generation;

INLINE void on_each_core(void *(*work)(void *)) {
    pthread_t threads[64];
    TIMES(cores()) threads[turn] = start_thread(work, (void *)(long)turn);
    TIMES(cores()) pthread_join(threads[turn], NULL);
}

WORKER(share) { return burn(640.0 / cores()), free(kept = malloc(1000)), argument; }
FN void amdahl(void) { burn(60), on_each_core(share); }

#define HOT(name, lock, unlock) \
    WORKER(name##_worker) { \
        TIMES(640 / cores()) burn(0.8), lock, burn(0.2), unlock; \
        return argument; \
    } \
    FN void name(void) { \
        pthread_spin_init(&spinlock, 0), sem_init(&semaphore, 0, 1); \
        on_each_core(name##_worker); \
    }
HOT(hot_mutex, pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex))
HOT(hot_writers, pthread_rwlock_wrlock(&rwlock), pthread_rwlock_unlock(&rwlock))
HOT(hot_semaphore, sem_wait(&semaphore), sem_post(&semaphore))
HOT(hot_spinlock, pthread_spin_lock(&spinlock), pthread_spin_unlock(&spinlock))
HOT(readers, pthread_rwlock_rdlock(&rwlock), pthread_rwlock_unlock(&rwlock))

FN void meet(void) {
    pthread_mutex_lock(&mutex);
    int mine = generation;
    if (++waiting == cores()) waiting = 0, generation++, pthread_cond_broadcast(&changed);
    while (mine == generation) pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
}

// Each round has one slow thread. Over all rounds, that takes 96 ms, and a quick one's work 24 ms.
#define UNEVEN(name, rounds, wait) \
    WORKER(name##_worker) { \
        TIMES(rounds) burn((turn % cores() == INDEX ? 96.0 : 24.0) / rounds), wait; \
        return argument; \
    } \
    FN void name(void) { pthread_barrier_init(&barrier, NULL, cores()), on_each_core(name##_worker); }
UNEVEN(barriers, 48, pthread_barrier_wait(&barrier))
// Passing the mutex round sixteen threads is work too, up to 0.2 ms a round. Longer rounds keep its share small.
UNEVEN(own_barriers, 24, meet())

WORKER(consumer) {
    TIMES(100) sem_wait(&semaphore), burn(1);
    return argument;
}

FN void pipeline(void) {
    sem_init(&semaphore, 0, 0);
    pthread_t thread = start_thread(consumer, NULL);
    TIMES(100) burn(2), sem_post(&semaphore);
    pthread_join(thread, NULL);
}

WORKER(counts_down) {
    usleep(1000), burn(INDEX == 3 ? 40 : 10);
    pthread_mutex_lock(&mutex);
    if (--waiting == 0) pthread_cond_signal(&changed);
    pthread_mutex_unlock(&mutex);
    return argument;
}

// Its timed waits only poll. Two run out long before the workers end, and the third cannot run out.
FN void countdown(void) {
    pthread_mutex_lock(&mutex);
    waiting = cores();
    TIMES(cores()) pthread_detach(start_thread(counts_down, (void *)(long)turn));
    for (int round = 0; waiting > 0; round++) {
        struct timespec end;
        clock_gettime(CLOCK_REALTIME, &end);
        long ns = end.tv_nsec + (round < 2 ? 10000000 : 60000000000);
        end.tv_sec += ns / 1000000000, end.tv_nsec = ns % 1000000000;
        pthread_cond_timedwait(&changed, &mutex, &end);
    }
    pthread_mutex_unlock(&mutex);
    burn(20);
}

FN int naps(void *argument) { return usleep(80000), burn(20), 0; }

FN void sleeps(void) {
    thrd_t threads[4];
    TIMES(4) thrd_create(&threads[turn], naps, NULL);
    TIMES(4) thrd_join(threads[turn], NULL);
}

static atomic_int is_done;

WORKER(spinner) {
    while (!is_done) sched_yield();
    return argument;
}

FN void yields(void) {
    pthread_t thread = start_thread(spinner, NULL);
    usleep(100000), burn(100), is_done = 1;
    pthread_join(thread, NULL);
}

FN void child(void) { burn(50); }

FN void processes(void) {
    char *arguments[] = {"threads", "child", NULL};
    pid_t children[4];
    TIMES(2) CHECK(posix_spawn(&children[turn], "./threads", NULL, NULL, arguments, environ) == 0);
    if (!(children[2] = fork())) burn(50), _exit(0);
    if (!(children[3] = fork())) execv("./threads", arguments);
    TIMES(4) reap(children[turn]);
    burn(50);
}

WORKER(waits_for_good) {
    pthread_mutex_lock(&mutex);
    pthread_cleanup_push((void (*)(void *))pthread_mutex_unlock, &mutex);
    for (waiting = 1;;) pthread_cond_wait(&changed, &mutex);
    pthread_cleanup_pop(1);
}

FN void cancels(void) {
    pthread_t thread = start_thread(waits_for_good, NULL);
    burn(50), pthread_cancel(thread), pthread_join(thread, NULL);
    CHECK(pthread_mutex_trylock(&mutex) == 0 && pthread_mutex_trylock(&mutex) == EBUSY);
    pthread_mutex_unlock(&mutex);
    CHECK(syscall(SYS_close, -1) == -1 && errno == EBADF);
}

FN void killed(void) { burn(400), raise(SIGKILL); }

FN void counts(void) {
    cpu_set_t sets[3] = {0};
    CHECK(sched_getaffinity(0, sizeof *sets, &sets[0]) == 0);
    CHECK(pthread_getaffinity_np(pthread_self(), sizeof *sets, &sets[1]) == 0);
    CHECK(syscall(SYS_sched_getaffinity, 0, sizeof *sets, &sets[2]) > 0);
    TIMES(3) printf("%d ", CPU_COUNT(&sets[turn]));
    printf("%d %d\n", cores(), get_nprocs());
    CPU_ZERO(sets);
    CPU_SET(cores() - 1, sets);
    CHECK(sched_setaffinity(0, sizeof *sets, sets) == 0);
}

int main(int argc, char **argv) {
    SCENARIO(amdahl);
    SCENARIO(hot_mutex);
    SCENARIO(hot_writers);
    SCENARIO(hot_semaphore);
    SCENARIO(hot_spinlock);
    SCENARIO(readers);
    SCENARIO(barriers);
    SCENARIO(own_barriers);
    SCENARIO(pipeline);
    SCENARIO(countdown);
    SCENARIO(sleeps);
    SCENARIO(yields);
    SCENARIO(child);
    SCENARIO(processes);
    SCENARIO(cancels);
    SCENARIO(killed);
    SCENARIO(counts);
    return 99;
}
