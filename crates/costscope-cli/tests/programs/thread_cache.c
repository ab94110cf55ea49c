// A library whose blocks only a thread-local variable holds.
#include <stdlib.h>

__thread void *cache;

void fill(void) { cache = calloc(1, 4321); }
void clear(void) { free(cache), cache = NULL; }
