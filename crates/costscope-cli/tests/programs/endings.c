#include "common.h"

FN void work(void) {
    TIMES(1000) leaf();
    kept = malloc(100);
}
FN void killed(void) { work(), spin(), raise(SIGKILL); }
FN void crashes(void) { work(), spin(), *(volatile int *)8 = 0; }
FN void aborts(void) { work(), spin(), abort(); }
FN void exits_at_once(void) { work(), spin(), _exit(42); }
FN void bottomless(void) { if (sink >= 0) bottomless(); sink++; }
FN void overflows_stack(void) { work(), spin(), bottomless(); }
FN void farewell(void) { leaf(); }
FN void exit_handler(void) { atexit(farewell), exit(0); }

FN void waits(void) { work(), say("ready"), wait_for_end_of_input(), spin(), after(); }

FN void interrupted(int signal) { CHECK(write(1, "interrupted\n", 12) == 12); }
FN void terminated(int signal) { _exit(0); }
FN void handles_interrupts(void) {
    struct sigaction action = {.sa_handler = interrupted};
    sigfillset(&action.sa_mask), sigaction(SIGINT, &action, NULL);
    action.sa_handler = terminated, sigaction(SIGTERM, &action, NULL);
    for (say("ready");;) pause();
}

FN void notified(int signal) { sink = 1; }
FN void signals_own_group(void) {
    signal(SIGRTMIN, notified), kill(0, SIGRTMIN);
    spin();
}

int main(int argc, char **argv) {
    // The tests may have been started in the background, which ignores it.
    signal(SIGINT, SIG_DFL);
    SCENARIO(killed);
    SCENARIO(crashes);
    SCENARIO(aborts);
    SCENARIO(exits_at_once);
    SCENARIO(overflows_stack);
    SCENARIO(exit_handler);
    SCENARIO(waits);
    SCENARIO(handles_interrupts);
    SCENARIO(signals_own_group);
    return 2;
}
