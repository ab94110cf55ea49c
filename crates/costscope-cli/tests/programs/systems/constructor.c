// With -DLIBRARY, a library whose constructor allocates and looks at the environment. Otherwise its program.

#include <stdlib.h>

void work(void);

#ifdef LIBRARY
static void *volatile kept;
__attribute__((noinline)) void set_up(void) { kept = malloc(getenv("COSTSCOPE_SESSION") ? 1 : 7); }
__attribute__((constructor)) static void construct(void) { set_up(), kept = NULL; }
void work(void) { kept = malloc(100); }
#else
int main(void) { work(); }
#endif
