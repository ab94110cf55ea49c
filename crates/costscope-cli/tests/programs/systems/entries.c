// Allocates ten blocks of 1,000 bytes through each entry point that the allocator has, and keeps the first.
// Prints the name of each function that did so.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void *(*Entry)(void *, void *, void *, void *);
#define CALL(name, a, b, c, d, ...) ((Entry)dlsym(RTLD_DEFAULT, #name))((void *)(a), (void *)(b), (void *)(c), (void *)(d))
#define AS(...) CALL(__VA_ARGS__, 0L, 0L, 0L, 0L)

static char text[1000];
static void *heap, *volatile kept[64];

#define ALL(USE)                                                                                       \
    USE(strdup, AS(strdup, text), free(it))                                                            \
    USE(strndup, AS(strndup, text, 999L), free(it))                                                    \
    USE(reallocarray, AS(reallocarray, 0L, 10L, 100L), free(it))                                       \
    USE(free_sized, malloc(1000), AS(free_sized, it, 1000L))                                           \
    USE(mi_strdup, AS(mi_strdup, text), AS(mi_free, it))                                               \
    USE(mi_heap_strndup, AS(mi_heap_strndup, heap, text, 2000L), AS(mi_free, it))                      \
    USE(mi_heap_realloc, AS(mi_heap_realloc, heap, AS(mi_heap_malloc, heap, 0L), 1000L), AS(mi_free, it)) \
    USE(mi_heap_reallocn, AS(mi_heap_reallocn, heap, 0L, 10L, 100L), AS(mi_free_size, it, 1000L))      \
    USE(mi_theap_malloc, AS(mi_theap_malloc, AS(mi_theap_get_default), 1000L), AS(mi_free_small, it))  \
    USE(mi_umalloc, AS(mi_umalloc, 1000L), AS(mi_ufree, it))                                           \
    USE(tc_newarray, AS(tc_newarray, 1000L), AS(tc_deletearray_sized, it, 1000L))                      \
    USE(tc_malloc_skip_new_handler, AS(tc_malloc_skip_new_handler, 1000L), AS(tc_free, it))            \
    USE(mallocx, AS(mallocx, 1000L), AS(sdallocx, it, 1000L))

#define DEFINE(name, get, put)                                   \
    __attribute__((noinline)) void use_##name(int number) {      \
        for (int i = 0; i < 10; i++) {                           \
            void *it = get;                                      \
            if (i) put;                                          \
            else kept[number] = it;                              \
        }                                                        \
    }
ALL(DEFINE)

int main(void) {
    int number = 0;
    memset(text, 'a', 999);
    if (dlsym(RTLD_DEFAULT, "mi_heap_new")) heap = AS(mi_heap_new);
#define RUN(name, get, put) \
    if (dlsym(RTLD_DEFAULT, #name)) use_##name(number++), puts("use_" #name);
    ALL(RUN)
}
