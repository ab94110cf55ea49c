// A deep stack, mutual recursion, a lock and short-lived blocks. The argument scales the work.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define FN __attribute__((noipa))
#define LEVEL(name, next) FN void name(void) { next(), sink = sink + 1; }
#define FIVE(name, next) \
    LEVEL(name##4, next) LEVEL(name##3, name##4) LEVEL(name##2, name##3) \
    LEVEL(name##1, name##2) LEVEL(name, name##1)
#define TWENTY(name, next) \
    FIVE(name##d, next) FIVE(name##c, name##d) FIVE(name##b, name##c) FIVE(name, name##b)

static volatile long sink;
static void *volatile kept;
static long turns;
static pthread_mutex_t door = PTHREAD_MUTEX_INITIALIZER;

// This comment comes before the function.
// So does this one.
FN void a_function_at_the_very_bottom(void) {
    sink = 0;
    sink = 1;
    sink = 2;
    sink = 3;
    sink = 4;
    sink = 5;
    sink = 6;
    sink = 7;
    sink = 8;
    for (long turn = 0; turn < 60 * turns; turn++) sink = sink * 3 + 1; // The end of a long line.
}
TWENTY(lower, a_function_at_the_very_bottom)
TWENTY(middle, lower)
TWENTY(a_caller_with_a_name, middle)

__attribute__((no_instrument_function)) static void spin(void) {
    for (long turn = 0; turn < turns; turn++) sink = sink + 1;
}
FN void odd(int depth);
FN void even(int depth) { spin(), depth ? odd(depth - 1) : spin(); }
FN void odd(int depth) { spin(), even(depth - 1), sink = 0; }

FN void small(void) { kept = malloc(40000); }
FN void large(void) { kept = malloc(60000); }
FN void left(void) { small(), sink = 0; }
FN void right(void) { small(), sink = 0; }
FN void churn(void) {
    for (int turn = 0; turn < 500; turn++) free(kept = malloc(16));
}
FN void scratch(int allocates) { allocates ? free(kept = malloc(100)) : spin(); }
FN void computing(void) {
    for (int turn = 0; turn < 20; turn++) scratch(0);
}
FN void allocating(void) { scratch(1), sink = 0; }

FN void *knock(void *unused) {
    pthread_mutex_lock(&door), pthread_mutex_unlock(&door);
    return unused;
}
FN void occupy(void) {
    pthread_t thread;
    pthread_mutex_lock(&door);
    pthread_create(&thread, NULL, knock, NULL);
    usleep(100000);
    pthread_mutex_unlock(&door);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    turns = 100000 * atol(argv[argc - 1]);
    a_caller_with_a_name();
    even(10);
    left(), right(), large(), churn(), computing(), allocating();
    occupy();
}
