#include "common.h"
#include <malloc.h>

static volatile size_t too_much = (size_t)1 << 62;
static void *volatile nothing;
#define USE(name, block) FN void use_##name(void) { CHECK(kept = (block)), free(kept); }

INLINE void *by_posix_memalign(size_t alignment, size_t size) {
    void *block;
    return posix_memalign(&block, alignment, size) ? NULL : block;
}
USE(malloc, malloc(11))
USE(empty_malloc, malloc(0))
USE(large_malloc, malloc(10000000))
USE(calloc, calloc(3, 7))
USE(realloc, realloc(malloc(10), 5000))
USE(fresh_realloc, realloc(nothing, 13))
USE(reallocarray, reallocarray(nothing, 5, 9))
USE(posix_memalign, by_posix_memalign(64, 17))
USE(aligned_alloc, aligned_alloc(64, 128))
USE(memalign, memalign(8, 19))
USE(valloc, valloc(23))
USE(pvalloc, pvalloc(29))
USE(strdup, strdup("four"))

FN void standard_entry_points(void) {
    TIMES(10) use_malloc(), use_calloc(), use_realloc(), use_posix_memalign(), use_aligned_alloc();
}
FN void other_entry_points(void) {
    TIMES(10) {
        use_empty_malloc(), use_large_malloc(), use_fresh_realloc(), use_reallocarray();
        use_memalign(), use_valloc(), use_pvalloc(), use_strdup();
    }
}

FN void succeeds(void) { kept = malloc(10); }
FN void fails(void) {
    CHECK(!malloc(too_much) && *(volatile int *)&errno == ENOMEM);
    CHECK(!calloc(too_much, 8) && !calloc(too_much, 1));
    CHECK(!realloc(kept, too_much) && !reallocarray(kept, too_much, 8));
    CHECK(!by_posix_memalign(64, too_much) && !by_posix_memalign(3, 8));
    CHECK(!aligned_alloc(64, too_much) && !memalign(64, too_much) && !valloc(too_much));
}
FN void frees_by_realloc(void) { CHECK(!realloc(kept, 0)); }
FN void failures(void) { succeeds(), fails(), frees_by_realloc(); }

// The profiler must take nothing from the program's heap, and add nothing to its blocks.
FN void heap_layout(void) {
    char *first = malloc(1);
    TIMES(20) {
        char *block = malloc(turn * 10);
        leaf(), printf("%td %zu\n", block - first, malloc_usable_size(block));
    }
}

FN void frees_twice(void) { succeeds(), free(kept), free(kept); }

int main(int argc, char **argv) {
    SCENARIO(standard_entry_points);
    SCENARIO(other_entry_points);
    SCENARIO(failures);
    SCENARIO(heap_layout);
    SCENARIO(frees_twice);
    return 2;
}
