// cc -O2 -g -o sample version-1-lines.c
#include <stdlib.h>

void *volatile kept;

__attribute__((noipa)) void *obtain(size_t len) {
  void *block = malloc(len);
  if (!block) abort();
  return block;
}

static inline void fill(void) {
  for (volatile long turn = 0; turn < 50000000; turn++) {}
  kept = obtain(300);
}

int main(void) {
  fill();
  kept = malloc(20);
}
