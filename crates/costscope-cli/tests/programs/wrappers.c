// Allocator wrappers that no name gives away, and functions that only look like them.
// Each `for_` function asks for 1,000 bytes.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FN __attribute__((noinline))
void *volatile kept[16];
volatile size_t size = 1000;

FN void *obtain(size_t len) {
  void *block = malloc(len);
  if (!block) abort();
  return block;
}

FN void *forward(const char *why, size_t len) { return why ? obtain(len) : NULL; }

FN void *with_header(size_t len) {
  size_t *header = malloc(len + 16);
  if (!header) return NULL;
  *header = len;
  return header + 2;
}

FN void *cleared(size_t len) { return memset(obtain(len), 0, len); }

static inline __attribute__((always_inline)) void *inlined(size_t len) {
  void *block = malloc(len);
  if (!block) abort();
  return block;
}

FN char *filled(size_t len) {
  char *text = obtain(len);
  for (size_t at = 0; at < len; at++) text[at] = at * at;
  return text;
}

FN void *fixed(void) { return obtain(1000); }

FN void pooled(size_t len) { kept[15] = malloc(len); }

FN void for_plain(void) { kept[0] = obtain(size); }
FN void for_nested(void) { kept[1] = forward("", size); }
FN void for_header(void) { kept[2] = with_header(size - 16); }
FN void for_cleared(void) { kept[3] = cleared(size); }
FN void for_inlined(void) { kept[4] = inlined(size); }
FN void for_filled(void) { kept[5] = filled(size); }
FN void for_fixed(void) { kept[6] = fixed(); }
FN void for_pooled(void) { pooled(size), kept[7] = NULL; }

int main(int count, char **words) {
  for_plain(), for_nested(), for_header(), for_cleared();
  // With an argument, the second half waits for a line of input.
  if (count > 1) puts(words[1]), fflush(stdout), getchar();
  for_inlined(), for_filled(), for_fixed(), for_pooled();
  return 0;
}
