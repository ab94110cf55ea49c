#include "traced.h"

FN void release() { leaf(); }
struct Guard {
    UNTRACED ~Guard() { release(); }
};

FN void thrower() { throw 1; }
FN void middle() { thrower(), after(); }
FN void catcher() {
    try {
        middle();
    } catch (int) {
        leaf();
    }
}
FN void simple() { TIMES(3) catcher(); }

FN void guarded() {
    Guard guard;
    middle();
}
FN void twice_guarded() {
    Guard guard;
    guarded();
}
FN void destructors() {
    try {
        twice_guarded();
    } catch (int) {
    }
    after();
}

INLINE void inlined_thrower() {
    if (sink >= 0) throw 1;
}
INLINE void inlined_middle() { inlined_thrower(), after(); }
INLINE void inlined_catcher() {
    try {
        inlined_middle();
    } catch (int) {
        leaf();
    }
}
FN void inlined() {
    inlined_catcher();
    try {
        inlined_middle();
    } catch (int) {
        after();
    }
}

FN void rethrower() {
    try {
        middle();
    } catch (...) {
        leaf();
        throw;
    }
}
FN void rethrows() {
    try {
        rethrower();
    } catch (int) {
        after();
    }
}

FN void dive(int level) {
    if (level == 3) thrower();
    if (level != 1) return dive(level + 1), leaf();
    try {
        dive(level + 1);
    } catch (int) {
        after();
    }
}
FN void recursive() { dive(0); }

// Its hook lies lower on the stack than those of the calls that threw.
FN void large() {
    char room[4000];
    kept = room;
}
UNTRACED FN void hidden_catcher() {
    try {
        middle();
    } catch (int) {
        large();
    }
}
FN void uninstrumented() { hidden_catcher(), hidden_catcher(); }

// No exit of `endless` ever comes to put the stack right.
FN void endless() {
    for (int turn = 0;; turn++) {
        if (turn == 500) exit(0);
        try {
            turn % 2 ? inlined_middle() : middle();
        } catch (int) {
        }
    }
}

FN void uncaught() { middle(); }

int main(int argc, char **argv) {
    SCENARIO(simple);
    SCENARIO(destructors);
    SCENARIO(inlined);
    SCENARIO(rethrows);
    SCENARIO(recursive);
    SCENARIO(uninstrumented);
    SCENARIO(endless);
    SCENARIO(uncaught);
#ifdef __clang__
    puts("clang");
#endif
    return 0;
}
