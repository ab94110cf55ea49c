// cc -O2 -g -o sample version-1-guesses.c
#include <stdlib.h>

struct job { char *name; long state; };
struct job *queue, *urgent;
union { struct job *job; char *text; } either;

__attribute__((noipa)) void fill(void) {
  queue = urgent = calloc(1, sizeof *queue);
  either.text = calloc(1, 500);
}

struct pair { char *left, *right; } *pairs;

__attribute__((noipa)) void *obtain(size_t len) { return calloc(1, len); }
__attribute__((noipa)) void keep(void *block) { pairs = block; }

int main(void) {
  fill();
  keep(obtain(64));
}
