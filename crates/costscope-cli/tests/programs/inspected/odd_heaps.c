// odd_heaps SHAPE: keeps 100 blocks in one of the rarer shapes of a heap, or 3000 in a long arena, and waits.

#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define IS(name) (!strcmp(shape, name))

char *kept[3000];

static void *fill_an_arena(void *unused) {
    for (int i = 0; i < 3000; i++) kept[i] = malloc(60000 + 8 * i);
    return unused;
}

// Gives a page that has the only pointer to a block.
static void *hide(int flags, int file) {
    void **page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    *page = calloc(1, 777);
    return page;
}

__attribute__((noinline)) static void hide_pointers(const char *program) {
    int shared = memfd_create("shared", 0);
    if (ftruncate(shared, 4096)) abort();
    mprotect(hide(MAP_PRIVATE, -1), 4096, PROT_READ), mprotect(hide(MAP_PRIVATE, -1), 4096, PROT_NONE);
    madvise(hide(MAP_PRIVATE, -1), 4096, MADV_DONTFORK), madvise(hide(MAP_PRIVATE, -1), 4096, 18 /* MADV_WIPEONFORK */);
    hide(MAP_SHARED, -1), hide(MAP_SHARED, shared), hide(MAP_PRIVATE, fileno(fopen(program, "r")));
}

int mallctl(const char *, void *, size_t *, void *, size_t) __attribute__((weak));
void *mallocx(size_t, int) __attribute__((weak)), dallocx(void *, int) __attribute__((weak));

void malloc_stats_print(void *write, void *, const char *) __attribute__((weak));

// Leaves freed blocks in the second of jemalloc's explicit caches, and destroys the first.
static void fill_caches(void) {
    unsigned caches[2];
    for (int i = 0; i < 2; i++) mallctl("tcache.create", caches + i, &(size_t){sizeof *caches}, NULL, 0);
    for (int i = 1, flags = (caches[1] + 2) << 8; i < 50; i++) dallocx(mallocx(100 * i, flags), flags);
    mallctl("tcache.destroy", NULL, NULL, caches, sizeof *caches);
}

static void *churn(void *own) {
    for (unsigned seed = 1;;) {
        char **slot = (char **)own + rand_r(&seed) % 1000;
        free(*slot), *slot = malloc(1 + rand_r(&seed) % 3000);
    }
}

int main(int count, char **arguments) {
    const char *shape = arguments[count - 1];
    pthread_t thread;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (IS("long_arena")) pthread_create(&thread, NULL, fill_an_arena, NULL), pthread_join(thread, NULL);
    if (IS("caches")) fill_caches();
    if (IS("hidden")) hide_pointers(arguments[0]);
    for (int i = 0; i < 100 && !IS("long_arena"); i++) {
        if (IS("guards")) mprotect(kept[i] = memalign(4096, i % 2 ? 1 << 18 : 1 << 14), 4096, PROT_NONE);
        else kept[i] = calloc(1, IS("no_brk") ? 100000 : 10000);
        if (i == 50 && IS("sbrk")) *(void **)sbrk(1 << 16) = calloc(1, 777);
        if (i == 50 && IS("no_brk")) mmap((char *)sbrk(0) + 4096, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    }
    for (int i = 0; i < 2 && IS("busy"); i++) pthread_create(&thread, NULL, churn, kept + 1000 * i);
    if (IS("overflow")) memset(kept[20], 'x', malloc_usable_size(kept[20]) + 8);
    // jemalloc calls `pause`, as it would a mutex's function.
    if (IS("under_allocator") && write(1, "ready\n", 6) == 6) malloc_stats_print(pause, NULL, NULL);
    char byte;
    _exit(write(1, "ready\n", 6) != 6 || read(0, &byte, 1));
}
