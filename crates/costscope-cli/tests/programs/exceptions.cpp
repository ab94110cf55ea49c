#include "common.h"
#include <new>

FN void release() { sink = sink + 4; }
struct Guard {
    __attribute__((always_inline)) ~Guard() { release(); }
};

FN void thrower(int depth) {
    Guard guard;
    if (depth == 0) throw 42;
    thrower(depth - 1);
}
FN void catcher() {
    try {
        thrower(3);
    } catch (int) {
        leaf();
    }
}
FN void exceptions() { TIMES(100) catcher(), after(); }

static volatile size_t too_much = size_t(1) << 60;
FN void greedy() { kept = operator new(too_much); }
FN void modest() { kept = operator new(40); }
FN void out_of_memory() {
    TIMES(10) {
        try {
            greedy();
        } catch (const std::bad_alloc &) {
            modest();
        }
    }
}

int main(int argc, char **argv) {
    SCENARIO(exceptions);
    SCENARIO(out_of_memory);
    return 2;
}
