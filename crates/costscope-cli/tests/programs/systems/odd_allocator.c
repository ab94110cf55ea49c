// An allocator with two entry points of its own invention, and with -DUSER a program that calls one of them.

#include <stddef.h>

void *malloc(size_t), *pool_alloc_fast(size_t), *pool_alloc_checked(size_t);

#ifdef USER
void *volatile kept;
int main(int count, char **arguments) { kept = count > 1 ? pool_alloc_fast(100) : pool_alloc_checked(100); }
#else
static _Alignas(16) char pool[1 << 20];
static size_t used;

static inline __attribute__((always_inline)) void *take(size_t size) { return pool + __atomic_fetch_add(&used, (size + 31) & ~15, 0); }
__attribute__((noinline)) void *malloc(size_t size) { return take(size); }
void *calloc(size_t count, size_t size) { return take(count * size); }
void free(void *block) { __asm__ volatile("nop; nop; nop; nop; nop" : : "r"(block)); }
void *pool_alloc_fast(size_t size) { return take(size + 16); }
void *pool_alloc_checked(size_t size) { return size < 1000 ? malloc(size) : NULL; }
#endif
