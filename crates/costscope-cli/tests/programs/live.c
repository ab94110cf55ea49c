// Blocks that are still live at a census.
#include "common.h"
#include <malloc.h>
#include <sys/mman.h>

void *volatile held[4096];
static int count;
static volatile size_t too_much = (size_t)1 << 62;
static void *volatile nothing;

INLINE void *hold(void *block) {
    CHECK(block);
    return held[__atomic_fetch_add(&count, 1, __ATOMIC_RELAXED)] = block;
}
INLINE void *aligned(size_t alignment, size_t size) {
    void *block;
    return posix_memalign(&block, alignment, size) ? NULL : block;
}

// Each makes five blocks, and frees two.
#define KEEP(name, block)                 \
    FN void by_##name(void) {            \
        void *made[5];                    \
        TIMES(5) made[turn] = (block);    \
        free(made[1]), free(made[3]);     \
        TIMES(3) hold(made[2 * turn]);    \
    }
KEEP(malloc, malloc(11))
KEEP(word, malloc(8))
KEEP(empty, malloc(0))
KEEP(large, malloc(1000000))
KEEP(calloc, calloc(3, 7))
KEEP(fresh_realloc, realloc(nothing, 13))
KEEP(reallocarray, reallocarray(malloc(1), 5, 9))
KEEP(posix_memalign, aligned(64, 17))
KEEP(aligned_alloc, aligned_alloc(64, 128))
KEEP(memalign, memalign(32, 19))
KEEP(valloc, valloc(23))
KEEP(strdup, strdup("four"))

FN void entry_points(void) {
    by_malloc(), by_word(), by_empty(), by_large(), by_calloc(), by_fresh_realloc();
    by_reallocarray(), by_posix_memalign(), by_aligned_alloc(), by_memalign(), by_valloc();
    by_strdup(), free(nothing);
}

FN void *original(size_t size) { return malloc(size); }
FN void grows(void *block) { hold(realloc(block, 500000)); }
FN void shrinks(void *block) { hold(realloc(block, 30)); }
FN void stays(void *block) { hold(realloc(block, 100)); }
FN void empties(void *block) { free(realloc(block, 0)); }
FN void fails(void *block) {
    CHECK(!realloc(block, too_much) && !reallocarray(block, too_much, 8) && !malloc(too_much));
}
FN void resizing(void) {
    grows(original(10)), shrinks(original(400000)), stays(original(100)), empties(original(1000));
    fails(hold(original(77)));
}

FN void huge_kept(void) { hold(malloc((5ul << 30) + 3)); }
FN void huge_freed(void) { free(kept = malloc((4ul << 30) + 5)); }
FN void huge(void) { huge_freed(), huge_kept(); }

// Neighbours in an allocator whose smallest blocks are one word.
void **chain;
FN void linked(void) {
    TIMES(1000) {
        void **link = malloc(8);
        *link = chain, chain = link;
    }
}
FN void lost(void) { TIMES(1000) *(void *volatile *)malloc(8) = NULL; }
FN void alternate(void) {
    TIMES(1000) held[turn] = calloc(1, 8);
    TIMES(500) free(held[2 * turn]), held[2 * turn] = NULL;
}
FN void words(void) { linked(), lost(), alternate(); }

FN void produce(void) { TIMES(1000) hold(malloc(48)); }
FN void *consume(void *first) {
    TIMES(300) free(held[(long)first + turn]);
    return NULL;
}
FN void foreign_frees(void) {
    produce();
    pthread_t threads[] = {start_thread(consume, (void *)0), start_thread(consume, (void *)300)};
    TIMES(2) pthread_join(threads[turn], NULL);
}

FN void *bequeath(void *unused) { return free(kept = malloc(999)), hold(malloc(24)); }
FN void *hand_back(void *unused) { return malloc(56); }
FN void churn(void) {
    TIMES(1500) {
        pthread_t threads[] = {start_thread(bequeath, NULL), start_thread(hand_back, NULL)};
        void *block;
        pthread_join(threads[0], NULL), pthread_join(threads[1], &block);
        turn % 100 ? free(block) : (void)hold(block);
    }
}

FN void before(void) { TIMES(10) hold(malloc(100)); }
FN void in_child(void) { hold(malloc(7)), free(held[0]), free(held[1]); }
FN void in_parent(void) { hold(malloc(9)), free(held[2]); }
FN void forks(void) {
    before();
    pid_t child = fork();
    if (!child) in_child(), exit(0);
    in_parent(), reap(child);
}
FN void execs(void) { before(), execl("/proc/self/exe", "live", "resizing", NULL); }

__attribute__((weak)) void fill(void);
FN void two_modules(void) { before(), fill(); }

FN void killed(void) { before(), raise(SIGKILL); }
FN void crashes(void) { before(), *(volatile int *)8 = 0; }
FN void exits_at_once(void) { before(), _exit(42); }
FN void tidy(void) { TIMES(10) free(held[turn]); }
FN void tidies_at_exit(void) { before(), atexit(tidy); }

FN void spike(void) {
    TIMES(1000) held[turn] = malloc(10001);
    TIMES(1000) free(held[turn]);
    _exit(0);
}

FN void maps(void) {
    size_t len = 64 << 20;
    memset(mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, len);
}

// Takes a step for each byte of input.
FN void step(void) { hold(malloc(1000)); }
FN void steps(void) {
    say("ready");
    for (char byte; read(0, &byte, 1) == 1;) step(), say("stepped");
}

int main(int argc, char **argv) {
    SCENARIO(entry_points);
    SCENARIO(resizing);
    SCENARIO(huge);
    SCENARIO(words);
    SCENARIO(foreign_frees);
    SCENARIO(churn);
    SCENARIO(forks);
    SCENARIO(execs);
    SCENARIO(two_modules);
    SCENARIO(killed);
    SCENARIO(crashes);
    SCENARIO(exits_at_once);
    SCENARIO(tidies_at_exit);
    SCENARIO(spike);
    SCENARIO(maps);
    SCENARIO(steps);
    return 2;
}
