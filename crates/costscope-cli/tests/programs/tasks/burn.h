#include "../common.h"

// Uses this many milliseconds of CPU time, however busy the machine is.
FN void burn(double milliseconds) { FOR_CPU_SECONDS(milliseconds / 1000) TIMES(2000) sink = sink + 1; }

INLINE int cores(void) { return (int)sysconf(_SC_NPROCESSORS_ONLN); }
