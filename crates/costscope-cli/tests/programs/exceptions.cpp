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

FN void make_room() { kept = malloc(6), std::set_new_handler(nullptr); }
FN void new_handler() {
    std::set_new_handler(make_room);
    CHECK(operator new(too_much, std::nothrow) == nullptr);
    modest();
}

FN int failing_comparison(const void *, const void *) { throw 1; }
FN void through_libc() {
    TIMES(10) {
        int pair[2] = {};
        try {
            qsort(pair, 2, sizeof *pair, failing_comparison);
        } catch (int) {
            after();
        }
    }
}

struct Farewell {
    FN ~Farewell() { modest(); }
};
FN void *local_user(void *) {
    thread_local Farewell farewell;
    return &farewell;
}
FN void thread_locals() { TIMES(5) pthread_join(start_thread(local_user, nullptr), nullptr); }

int main(int argc, char **argv) {
    SCENARIO(exceptions);
    SCENARIO(out_of_memory);
    SCENARIO(new_handler);
    SCENARIO(through_libc);
    SCENARIO(thread_locals);
    return 2;
}
