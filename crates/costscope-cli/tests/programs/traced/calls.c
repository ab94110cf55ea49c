#include "traced.h"
#include <alloca.h>

FN void inner(void) { leaf(), leaf(); }
FN void outer(void) { inner(), after(), inner(); }
FN void nesting(void) { outer(), leaf(), outer(); }

FN int fibonacci(int n) {
    if (n < 2) return n;
    int first = fibonacci(n - 1);
    return first + fibonacci(n - 2);
}
FN void odd(int n);
FN void even(int n) { n ? odd(n - 1) : leaf(); }
FN void odd(int n) { even(n - 1), after(); }
FN void recursion(void) { printf("%d\n", fibonacci(4)), even(4); }

INLINE void tiny(void) { sink = sink + 5; }
INLINE void wrapper(void) { tiny(), leaf(), tiny(); }
// The compiler may inline this into itself.
static inline void countdown(int n) {
    if (n) countdown(n - 1), tiny();
}
FN void inlined(void) {
    TIMES(3) wrapper();
    tiny(), tiny(), countdown(3 + (sink < 0));
}

FN void huge(int levels) {
    char room[300000];
    kept = room;
    leaf(), wrapper();
    if (levels) huge(levels - 1);
    after();
}
FN void grows(int len) {
    leaf();
    kept = alloca(len);
    wrapper();
    kept = alloca(len);
    after();
}
FN void shrinks(int len) {
    TIMES(2) {
        char room[len];
        kept = room;
        tiny(), leaf();
    }
    tiny(), after();
}
FN void frames(void) { huge(1), grows(16), grows(500000), shrinks(500000), leaf(); }

FN void descend(int levels) { levels > 1 ? descend(levels - 1) : leaf(); }
FN void deep(void) { descend(50000), after(); }

FN int compare(const void *left, const void *right) {
    return leaf(), *(const int *)left - *(const int *)right;
}
FN void callback(void) {
    int pair[] = {2, 1};
    qsort(pair, 2, sizeof *pair, compare), after();
}

FN double weigh(double a, long b, float c, long double d) { return a * b + c * d; }
FN void fails_with(int code) {
    CHECK(errno == code - 1);
    errno = code;
}
UNTRACED static void *checks_state(void *unused) {
    errno = 0;
    TIMES(20000) {
        fails_with(turn + 1);
        CHECK(weigh(0.5, turn, 2, 3) == 0.5 * turn + 6 && errno == turn + 1);
    }
    return unused;
}
// A thread's first hook and a hook that finds the buffer full both make system calls.
FN void state(void) { checks_state(NULL), pthread_join(start_thread(checks_state, NULL), NULL); }

FN void many(void) { TIMES(50000) inner(); }

FN void nap(int ms) {
    struct timespec left = {0, ms * 1000000L};
    while (nanosleep(&left, &left)) {}
}
FN void request(int is_slow) { is_slow ? (nap(40), after()) : leaf(); }
FN void serve(void) { TIMES(5) request(turn == 3); }
FN void sleeps(void) { inner(), nap(10), serve(), outer(); }

int main(int argc, char **argv) {
    SCENARIO(nesting);
    SCENARIO(recursion);
    SCENARIO(inlined);
    SCENARIO(frames);
    SCENARIO(deep);
    SCENARIO(callback);
    SCENARIO(state);
    SCENARIO(many);
    SCENARIO(sleeps);
    return 2;
}
