// Hooks in a library, which say at the end what they have seen.
#include <stdio.h>

static int entries, exits, misplaced;

void __cyg_profile_func_enter(void *function, void *site) {
    entries++, misplaced += (unsigned long)((char *)__builtin_return_address(0) - (char *)function) > 200;
}
void __cyg_profile_func_exit(void *function, void *site) { exits++; }
__attribute__((destructor)) static void tell(void) { printf("%d in, %d out, %d\n", entries, exits, misplaced); }
