// Linked with another program, to replace its allocator.
#include <stddef.h>
#include <string.h>

static _Alignas(64) char arena[1 << 20];
static size_t used;

__attribute__((noinline)) void *malloc(size_t size) {
    void *block = arena + used;
    used += (size + 64) & ~(size_t)63;
    return block;
}
void free(void *block) {}
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *old, size_t size) { return old ? memmove(malloc(size), old, size) : malloc(size); }
void *aligned_alloc(size_t alignment, size_t size) { return malloc(size); }
int posix_memalign(void **block, size_t alignment, size_t size) { return *block = malloc(size), 0; }
