// A program with known stacks, holders and leaks. Its argument becomes a mark, a scope and a thread's name.
#define _GNU_SOURCE
#include <costscope.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FN __attribute__((noipa))
#define INLINE static inline __attribute__((always_inline, no_instrument_function))
#define TIMES(count) for (int turn = 0; turn < (count); turn++)
#ifndef ORDERS
#define ORDERS 40
#endif

struct order {
    struct order *next;
    char *receipt;
};

struct order *orders;
static volatile long sink;
static void *volatile dropped;

INLINE double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

INLINE void mix(void) { TIMES(400000) sink = sink * 3 + 1; }

FN void price(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;) mix();
}

FN char *print_receipt(void) { return calloc(50000, 1); }

FN void take_order(void) {
    struct order *order = malloc(sizeof *order);
    *order = (struct order){orders, print_receipt()};
    orders = order;
    price(0.004);
}

FN void lose(void) { dropped = malloc(3000), dropped = NULL; }
FN void count_item(void) { sink = sink + 1; }
FN void audit(void) { TIMES(40000 / ORDERS) count_item(); }

FN void *clerk(void *name) {
    pthread_setname_np(pthread_self(), name);
    TIMES(7) count_item();
    price(0.05);
    return NULL;
}

int main(int argc, char **argv) {
    if (fork() == 0) {
        TIMES(11) count_item();
        _exit(0);
    }
    wait(NULL);
    TIMES(5) lose();
    TIMES(ORDERS) take_order();
    costscope_mark(argv[1]);
    {
        COSTSCOPE_SCOPE("</script><img src=x onerror=alert(1)>");
        audit();
    }
    pthread_t thread;
    pthread_create(&thread, NULL, clerk, "<b>clerk</b>");
    return pthread_join(thread, NULL);
}
