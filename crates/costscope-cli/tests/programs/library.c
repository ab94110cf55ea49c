// -DWORK=name makes libraries that differ only in that name.
#include <stdlib.h>

#ifndef WORK
#define WORK library_helper
#endif

static void *volatile kept;

__attribute__((noinline)) static void WORK(void) { kept = malloc(24); }
__attribute__((noinline)) static void library_setup(void) { kept = malloc(7); }
__attribute__((constructor)) static void library_constructor(void) { library_setup(); }
void library_work(void) { WORK(), WORK(); }
