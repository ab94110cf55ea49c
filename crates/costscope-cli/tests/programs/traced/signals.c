#include "traced.h"
#include <setjmp.h>
#include <sys/time.h>

static volatile int handled, rounds, steps;
static sigjmp_buf place;

UNTRACED static void handle(int signal, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    CHECK(sigaction(signal, &action, NULL) == 0);
}
UNTRACED static void use_stack(void *room) {
    CHECK(sigaltstack(&(stack_t){.ss_sp = room, .ss_size = 1 << 16}, NULL) == 0);
}
// Each alarm sets the next, so a slow machine still gets out of the handler.
UNTRACED static void set_alarm(void) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 30}, NULL);
}

FN void step(void) {}
FN void handler(int signal) { step(); }
FN void raises(void) { raise(SIGUSR1), leaf(); }
FN void raised(void) { handle(SIGUSR1, handler), raises(), raises(), after(); }

FN void outer_handler(int signal) { raise(SIGUSR2), step(); }
FN void nested(void) { handle(SIGUSR1, outer_handler), handle(SIGUSR2, handler), raises(); }

FN void escapes(void) { siglongjmp(place, 1); }
FN void jumping_handler(int signal) { escapes(); }
FN void jumps_out(void) {
    handle(SIGUSR1, jumping_handler);
    TIMES(2) {
        if (!sigsetjmp(place, 1)) raises();
        after();
    }
}

FN void on_alarm(int signal) {
    TIMES(steps) step();
    if (++handled < rounds) set_alarm();
}
UNTRACED static void call_under_alarms(void) {
    long calls = 0;
    handle(SIGALRM, on_alarm), set_alarm();
    for (; handled < rounds; calls++) leaf();
    printf("%ld\n", calls);
}
FN void timer(void) { rounds = 500, steps = 2, call_under_alarms(); }
FN void long_handler(void) { rounds = 40, steps = 5000, call_under_alarms(); }

FN void jumps_on_alarm(int signal) { handled++, escapes(); }
FN void spins(void) {
    for (set_alarm();;) leaf();
}
FN void timer_jumps(void) {
    handle(SIGALRM, jumps_on_alarm);
    if (sigsetjmp(place, 1)) after();
    if (handled < 300) spins();
}

int main(int argc, char **argv) {
    // A stack in this frame lies above the calls that are interrupted, and one on the heap below.
    char room[1 << 16];
    if (argc > 2 && !strcmp(argv[2], "above")) use_stack(room);
    if (argc > 2 && !strcmp(argv[2], "below")) use_stack(malloc(sizeof room));
    SCENARIO(raised);
    SCENARIO(nested);
    SCENARIO(jumps_out);
    SCENARIO(timer);
    SCENARIO(long_handler);
    SCENARIO(timer_jumps);
    return 2;
}
