#include "traced.h"
#include <sys/resource.h>

static const char *ending;

FN void farewell(void) { leaf(); }
FN void last(void) {
    after();
    if (!strcmp(ending, "kill")) raise(SIGKILL);
    if (!strcmp(ending, "abort")) abort();
    if (!strcmp(ending, "segfault")) *(volatile int *)kept = 1;
    if (!strcmp(ending, "_exit")) _exit(42);
    if (!strcmp(ending, "exit")) atexit(farewell), exit(43);
}
FN void work(void) { TIMES(1000) leaf(); }
FN void ends(void) { work(), last(); }

FN void batch(void) { TIMES(100) work(); }
FN void in_steps(void) {
    write_pid(), work(), meet("ready");
    say("going"), batch(), meet("made");
    last();
}

FN void heads(void) {}
FN void tails(void) {}
// The order of these calls and their times do not compress well, so the trace is large.
FN void tosses(void) {
    TIMES(500000) random() & 1 ? heads() : tails();
}
FN void long_run(void) { farewell(), tosses(), last(); }
FN void long_steps(void) {
    write_pid(), tosses(), work(), meet("ready");
    tosses(), last();
}
FN void child_is_killed(void) {
    pid_t child = fork();
    if (!child) work(), raise(SIGKILL);
    waitpid(child, NULL, 0), meet("ready");
}

int main(int argc, char **argv) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    ending = argc > 2 ? argv[2] : "";
    SCENARIO(ends);
    SCENARIO(in_steps);
    SCENARIO(long_run);
    SCENARIO(long_steps);
    SCENARIO(child_is_killed);
    return 2;
}
