// The programs in this folder are built with -finstrument-functions.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sys/types.h>

#define UNTRACED __attribute__((no_instrument_function))

// Inlined functions have hooks too, and these would clutter every expected trace.
UNTRACED static inline void say(const char *line);
UNTRACED static inline void wait_for_end_of_input(void);
UNTRACED static inline void reap(pid_t child);
UNTRACED static inline pthread_t start_thread(void *(*work)(void *), void *argument);

#include "../common.h"

// Says `line`, and goes on when the test sends a newline or closes the input.
UNTRACED static inline void meet(const char *line) {
    char byte;
    say(line);
    CHECK(read(0, &byte, 1) >= 0);
}

UNTRACED static inline void write_pid(void) {
    FILE *file = fopen("pid", "w");
    CHECK(file && fprintf(file, "%d", getpid()) > 0 && fclose(file) == 0);
}
