#include "traced.h"
#include <setjmp.h>
#include <ucontext.h>

#if defined BUILTIN
static void *place[5];
#define MARK() __builtin_setjmp(place)
#define JUMP() __builtin_longjmp(place, 1)
#elif defined WITH_MASK
static sigjmp_buf place;
#define MARK() sigsetjmp(place, 1)
#define JUMP() siglongjmp(place, 1)
#else
static jmp_buf place;
#define MARK() setjmp(place)
#define JUMP() longjmp(place, 1)
#endif

FN void jumper(void) { leaf(), JUMP(); }
FN void middle(void) { jumper(), after(); }
FN void lands(void) {
    if (!MARK()) middle();
    after();
}
FN void simple(void) { TIMES(3) lands(); }

FN void returns_at_once(void) {
    if (!MARK()) middle();
}
FN void then_returns(void) { returns_at_once(), after(); }

// Its hook lies lower on the stack than those of the skipped calls.
FN void large(void) {
    char room[4000];
    kept = room;
    leaf();
}
FN void then_large(void) {
    if (!MARK()) middle();
    large(), after();
}

FN void retries(void) {
    static volatile int tries;
    MARK();
    if (tries++ < 1000) middle();
}

FN void dive(int level) {
    if (level == 1) {
        if (MARK()) return;
    }
    level == 3 ? jumper() : dive(level + 1);
    after();
}
FN void recursive(void) { dive(0); }

INLINE void inlined(void) { jumper(); }
FN void from_inlined(void) {
    if (!MARK()) inlined();
    after();
}

static ucontext_t home, contexts[2];
FN void yield(int fiber) { swapcontext(&contexts[fiber], &home); }
FN void ping(void) { leaf(), yield(0), leaf(); }
FN void pong(void) { after(), yield(1), after(); }
FN void resume(int fiber) { swapcontext(&home, &contexts[fiber]); }
FN void fibers(void) {
    TIMES(2) {
        getcontext(&contexts[turn]);
        contexts[turn].uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
        contexts[turn].uc_link = &home;
        makecontext(&contexts[turn], turn ? pong : ping, 0);
    }
    TIMES(4) resume(turn % 2);
}

int main(int argc, char **argv) {
    SCENARIO(simple);
    SCENARIO(then_returns);
    SCENARIO(then_large);
    SCENARIO(retries);
    SCENARIO(recursive);
    SCENARIO(from_inlined);
    SCENARIO(fibers);
    return 2;
}
