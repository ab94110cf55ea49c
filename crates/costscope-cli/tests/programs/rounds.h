// For scenarios that repeat while censuses are taken, until their input ends.
#include "common.h"
#include <poll.h>
#include <stdatomic.h>

static atomic_int is_over;
static pthread_t workers[64];
static int worker_count;

#define ROUNDS for (int once = 1; once || !is_over; once = 0)
#define WORKER(name) FN void *name(void *argument)

INLINE void start(void *(*work)(void *)) { workers[worker_count++] = start_thread(work, NULL); }

INLINE void until_input_ends(void) {
    char byte;
    say("ready");
    CHECK(read(0, &byte, 1) == 0);
    is_over = 1;
}

INLINE void join_all(void) { TIMES(worker_count) pthread_join(workers[turn], NULL); }

INLINE int input_has_ended(void) { return poll(&(struct pollfd){0, POLLIN}, 1, 0) > 0; }

INLINE unsigned long next_random(unsigned long *state) {
    return *state ^= *state << 13, *state ^= *state >> 7, *state ^= *state << 17;
}
