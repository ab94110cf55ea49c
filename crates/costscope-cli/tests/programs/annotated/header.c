// Also compiled as C++.
#include "../common.h"
#include <costscope.h>
#include <dlfcn.h>
#include <setjmp.h>
#include <ucontext.h>

INLINE void take(size_t bytes) { free(kept = malloc(bytes)); }

INLINE void inlined(void) {
    COSTSCOPE_SCOPE("inlined");
    take(1);
    leaf();
}

FN void mixed(void) {
    TIMES(3) {
        COSTSCOPE_SCOPE("round");
        inlined();
        costscope_token token = COSTSCOPE_BEGIN("explicit");
        take(10);
        costscope_end(token);
        leaf();
    }
    after();
}

FN void timed(void) {
    COSTSCOPE_SCOPE("busy");
    FOR_CPU_SECONDS(0.2) TIMES(200000) sink = sink + 3;
}

static jmp_buf landing;

FN void jumper(void) {
    COSTSCOPE_SCOPE("left");
    longjmp(landing, 1);
}

FN void jumps(void) {
    COSTSCOPE_SCOPE("outer");
    if (!setjmp(landing)) jumper();
    after();
}

#if !defined(__cplusplus) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
FN void dirty(void) {
    volatile char bytes[200];
    TIMES(200) bytes[turn] = -1;
    sink = bytes[0];
}

FN void skips(void) {
    if (sink) goto out;
    COSTSCOPE_SCOPE("skipped");
out:
    leaf();
}
#endif

FN void forks(void) {
    COSTSCOPE_SCOPE("outer");
    pid_t child = fork();
    {
        COSTSCOPE_SCOPE("both");
        take(5);
    }
    if (child == 0) _exit(0);
    reap(child);
}

static costscope_stack creator;

FN void *worker(void *nothing) {
    {
        COSTSCOPE_UNDER(creator);
        take(100);
        leaf();
    }
    after();
    return nothing;
}

FN void create(void) { creator = costscope_current(), sink = 0; }
FN void deferred(void) { create(), pthread_join(start_thread(worker, NULL), NULL); }

static ucontext_t home, fiber;

FN void on_fiber(void) {
    COSTSCOPE_SCOPE("fiber");
    take(1);
    swapcontext(&fiber, &home);
    take(1);
}

FN void fibers(void) {
    static char stack[1 << 16];
    COSTSCOPE_SCOPE("home");
    getcontext(&fiber);
    fiber.uc_stack.ss_sp = stack, fiber.uc_stack.ss_size = sizeof stack, fiber.uc_link = &home;
    makecontext(&fiber, on_fiber, 0);
    TIMES(2) swapcontext(&home, &fiber), take(10);
}

FN void pools(void) {
    char *pool = (char *)malloc(4096);
    costscope_pool_added(pool, 4096);
    {
        COSTSCOPE_SCOPE("nodes");
        TIMES(10) costscope_block_allocated(pool + 32 * turn, 24);
    }
    costscope_block_freed(pool);
    costscope_census();
    costscope_pool_cleared(pool, 4096);
    costscope_mark("cleared");
    costscope_census();
    free(pool);
}

#ifdef __cplusplus
extern "C"
#endif
FN void plugged(void) {
    COSTSCOPE_SCOPE("in library");
    take(7);
}

FN void plugin(void) {
    TIMES(2) {
        void *library = dlopen("./plugin.so", RTLD_NOW);
        void (*function)(void);
        *(void **)&function = dlsym(library, "plugged");
        function();
        dlclose(library);
    }
}

#ifdef __cplusplus
#include <future>

FN void thrower() {
    COSTSCOPE_SCOPE("doomed");
    throw 1;
}

FN void throws() {
    COSTSCOPE_SCOPE("outer");
    try {
        thrower();
    } catch (int) {
        after();
    }
}

FN void lambdas() {
    auto work = [] {
        COSTSCOPE_SCOPE("creator");
        return costscope::defer([](size_t bytes) { return take(bytes), 5; });
    }();
    CHECK(std::async(std::launch::async, work, 11).get() == 5);
}
#endif

int main(int argc, char **argv) {
    SCENARIO(mixed);
    SCENARIO(timed);
    SCENARIO(jumps);
    SCENARIO(forks);
    SCENARIO(deferred);
    SCENARIO(fibers);
    SCENARIO(pools);
    SCENARIO(plugin);
#if !defined(__cplusplus) && !defined(__clang__)
    dirty();
    SCENARIO(skips);
#endif
#ifdef __cplusplus
    SCENARIO(throws);
    SCENARIO(lambdas);
#endif
    return 99;
}
