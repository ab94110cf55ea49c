#include "common.h"
#include <execinfo.h>
#include <setjmp.h>

static jmp_buf landing;
FN void jumper(void) { longjmp(landing, 1); }
FN void middle(void) { jumper(), leaf(); }
FN void long_jumps(void) {
    for (volatile int round = 0; round < 1000; round++) {
        if (!setjmp(landing)) middle();
        after();
    }
}
FN void allocating_lander(void) {
    if (!setjmp(landing)) middle();
    kept = malloc(100);
    sink++;
}
FN void allocation_after_jump(void) { TIMES(10) allocating_lander(); }

FN void print_backtrace(void) {
    void *frames[32];
    int depth = backtrace(frames, 32);
    // Loading moves whole pages, so the low bits are the same in every run.
    TIMES(depth) printf("%lx\n", (long)frames[turn] & 0xfff);
}
FN void above_backtrace(void) { print_backtrace(); }
FN void *backtrace_thread(void *unused) { return above_backtrace(), unused; }
FN void backtraces(void) { above_backtrace(), after(); }
FN void thread_backtrace(void) { pthread_join(start_thread(backtrace_thread, NULL), NULL); }

FN void cleanup(void *unused) { leaf(); }
FN void quitter(void) { pthread_exit((void *)7); }
FN void sleeper(void) { for (;;) pause(); }
FN void *guarded(void *work) {
    pthread_cleanup_push(cleanup, NULL);
    ((void (*)(void))work)();
    pthread_cleanup_pop(0);
    return NULL;
}
FN void thread_exit(void) {
    void *result;
    TIMES(3) CHECK(!pthread_join(start_thread(guarded, quitter), &result) && result == (void *)7);
}
FN void cancellation(void) {
    TIMES(3) {
        void *result;
        pthread_t thread = start_thread(guarded, sleeper);
        pthread_cancel(thread);
        CHECK(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);
    }
}

FN void descend(int depth) {
    if (depth) descend(depth - 1);
    else leaf();
    sink++;
}
FN void deep_recursion(void) { descend(100000), after(); }

void ping(int), pong(int), pang(int);
FN void ping(int steps) { if (steps) pong(steps - 1); kept = malloc(1); }
FN void pong(int steps) { pang(steps - 1), kept = malloc(10); }
FN void pang(int steps) { ping(steps - 1), leaf(); }
FN void cycle(void) { ping(3000); }

FN void inner(void) { sink++; }
FN void outer(int frame_size) {
    kept = __builtin_alloca(frame_size);
    inner();
    sink++;
}
FN int compare(const void *left, const void *right) { return *(int *)left - *(int *)right; }
FN void formatter(int frame_size) {
    char *text;
    outer(frame_size);
    CHECK(asprintf(&text, "%d", 12345) == 5);
}
FN void sorter(int frame_size) {
    int pair[] = {2, 1};
    outer(frame_size);
    qsort(pair, 2, sizeof *pair, compare);
    CHECK(pair[0] == 1);
}
FN void stale_allocation(void) { TIMES(128) formatter(16 + 16 * turn); }
FN void stale_callback(void) { TIMES(128) sorter(16 + 16 * turn); }
FN void stale_ticks(void) {
    char text[64];
    FOR_CPU_SECONDS(0.2) {
        outer(16 + 16 * (sink % 128));
        TIMES(2000) snprintf(text, sizeof text, "%f", turn / 7.0);
    }
}

FN __attribute__((cold)) void rare(void) { kept = malloc(9); }
// gcc moves the unlikely branch to a `.cold` part, far from the rest.
FN void mostly_common(int turn) {
    if (turn % 10 == 0) rare(), kept = malloc(100), rare();
    leaf();
}
FN void cold_parts(void) { TIMES(100) mostly_common(turn); }

FN void interpret(const char *code) {
    static void *const operations[] = {&&stop, &&count, &&choose};
count:
    leaf();
    goto *operations[*code++];
choose:
    switch (*code++) {
    case 0: sink += 5; break;
    case 1: after(); break;
    case 2: sink *= 3; break;
    case 3: sink ^= 9; break;
    case 4: sink -= 7; break;
    case 5: sink /= 2; break;
    }
    goto *operations[*code++];
stop:;
}
FN void jump_tables(void) { TIMES(10) interpret("\1\2\1\2\4\1"); }

static void (*resolve(void))(void) { return leaf; }
void resolved(void) __attribute__((ifunc("resolve")));
FN void indirect_function(void) { TIMES(10) resolved(); }

// Each of the 2^15 ways down is a stack, and its last call is a recursive one.
static int is_at_bottom;
FN void many_stacks(void);
FN void left0(void) { is_at_bottom = 1, many_stacks(), is_at_bottom = 0; }
FN void right0(void) { kept = malloc(1), free(kept); }
#define LEVEL(n, below)                                              \
    FN void left##n(void) { left##below(), right##below(), sink++; } \
    FN void right##n(void) { left##below(), right##below(), sink--; }
LEVEL(1, 0) LEVEL(2, 1) LEVEL(3, 2) LEVEL(4, 3) LEVEL(5, 4) LEVEL(6, 5) LEVEL(7, 6) LEVEL(8, 7)
LEVEL(9, 8) LEVEL(10, 9) LEVEL(11, 10) LEVEL(12, 11) LEVEL(13, 12) LEVEL(14, 13) LEVEL(15, 14)
FN void many_stacks(void) {
    if (is_at_bottom) return leaf();
    TIMES(2) left15(), right15();
    pid_t child = fork();
    if (child == 0) left15(), _exit(0);
    reap(child);
}

int main(int argc, char **argv) {
    SCENARIO(long_jumps);
    SCENARIO(allocation_after_jump);
    SCENARIO(backtraces);
    SCENARIO(thread_backtrace);
    SCENARIO(thread_exit);
    SCENARIO(cancellation);
    SCENARIO(deep_recursion);
    SCENARIO(cycle);
    SCENARIO(stale_allocation);
    SCENARIO(stale_callback);
    SCENARIO(stale_ticks);
    SCENARIO(cold_parts);
    SCENARIO(jump_tables);
    SCENARIO(indirect_function);
    SCENARIO(many_stacks);
    return 2;
}
