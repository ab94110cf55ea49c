// The least that a tracer with times can do: store the cycle counter in a ring for each thread.
// With -DCOUNT it only counts the events, and prints their number at exit.
#include <stdio.h>
#include <x86intrin.h>

#ifdef COUNT
static _Atomic unsigned long events;

static inline void event(void) { events++; }
__attribute__((destructor)) static void print_count(void) { printf("%lu\n", events); }
#else
#define SLOTS 65536

static __thread __attribute__((tls_model("initial-exec"))) struct {
    unsigned long next;
    volatile unsigned long times[SLOTS];
} ring;

static inline void event(void) { ring.times[ring.next++ % SLOTS] = __rdtsc(); }
#endif

void __cyg_profile_func_enter(void *function, void *call_site) { event(); }
void __cyg_profile_func_exit(void *function, void *call_site) { event(); }
