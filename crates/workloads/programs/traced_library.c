// -DWORK and -DSTEP name the functions, so that libraries can differ in nothing else.
static volatile long steps;

__attribute__((noinline)) static long STEP(long n) { return n + ++steps; }
long WORK(long n) { return STEP(n) > 0 && STEP(n) > 0; }

#ifdef CONSTRUCTOR
__attribute__((constructor)) static void set_up(void) { STEP(0); }
__attribute__((destructor)) static void tear_down(void) { STEP(0); }
#endif
