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

#define FOUR(each, row) each(row##0) each(row##1) each(row##2) each(row##3)
#define FACES(each) FOUR(each, a) FOUR(each, b) FOUR(each, c) FOUR(each, d)
#define DEFINE(name) FN void face_##name(void) {}
#define LIST(name) face_##name,
FACES(DEFINE)
// Each toss has four bits that cannot be compressed, so these take 160 kB at the least.
FN void tosses(void) {
    static void (*const faces[])(void) = {FACES(LIST)};
    TIMES(320000) faces[random() % 16]();
}
FN void long_run(void) { farewell(), tosses(), last(); }
FN void long_steps(void) {
    write_pid(), tosses(), work(), meet("ready");
    tosses(), farewell(), meet("again");
    last();
}
FN void *worker(void *unused) { return meet("ready"), long_run(), unused; }
FN void waits_for_worker(void) { pthread_join(start_thread(worker, NULL), NULL); }
FN void child_is_killed(void) {
    pid_t child = fork();
    if (!child) work(), raise(SIGKILL);
    waitpid(child, NULL, 0), meet("ready");
}

int main(int argc, char **argv) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    // The tests may have been started in the background, which ignores it.
    signal(SIGINT, SIG_DFL);
    ending = argc > 2 ? argv[2] : "";
    SCENARIO(ends);
    SCENARIO(in_steps);
    SCENARIO(long_run);
    SCENARIO(long_steps);
    SCENARIO(waits_for_worker);
    SCENARIO(child_is_killed);
    return 2;
}
