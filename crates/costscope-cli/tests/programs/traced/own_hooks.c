#include "traced.h"

UNTRACED FN void __cyg_profile_func_enter(void *function, void *caller) { puts("enter"); }
UNTRACED FN void __cyg_profile_func_exit(void *function, void *caller) { puts("exit"); }

int main(void) { return leaf(), 0; }
