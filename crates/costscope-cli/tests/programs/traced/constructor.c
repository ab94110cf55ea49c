// A constructor that ends by jumping to the C library, as that of a C++ static does.

#include <stdlib.h>

void *volatile block;

__attribute__((constructor, noinline)) void prepare(void) { free(block); }

__attribute__((noinline)) void work(void) { block = NULL; }

int main(void) { return work(), 0; }
