#include "common.h"
#include <poll.h>
#include <setjmp.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/time.h>

static volatile long handled;
static sigjmp_buf landing;
static char spare_stack[256 * 1024];

FN void in_handler(void) { handled++; }
FN void handler(int signal) { in_handler(); }
FN void jumping_handler(int signal) { in_handler(), siglongjmp(landing, 1); }
FN void work(void) { leaf(), kept = malloc(8), free(kept); }

INLINE void handle(int signal, void (*function)(int), int flags) {
    struct sigaction action = {.sa_handler = function, .sa_flags = flags};
    CHECK(sigaction(signal, &action, NULL) == 0);
}
INLINE void use_stack(void *stack) {
    CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof spare_stack}, NULL) == 0);
}
INLINE void set_timer(int which, int microseconds) {
    setitimer(which, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

INLINE void weather_storm(int flags) {
    long calls = 0;
    handle(SIGALRM, handler, flags);
    set_timer(ITIMER_REAL, 100);
    for (; handled < 8000; calls++) work();
    set_timer(ITIMER_REAL, 0);
    printf("%ld %ld\n", calls, handled);
}
FN void storm(void) { weather_storm(0); }
FN void storm_on_spare_stack(void) { use_stack(spare_stack), weather_storm(SA_ONSTACK); }
FN void storm_on_local_stack(void) {
    char stack[sizeof spare_stack];
    use_stack(stack), weather_storm(SA_ONSTACK);
}

FN void raiser(void) { raise(SIGUSR1); }
FN void raised(void) {
    handle(SIGUSR1, handler, 0);
    TIMES(100) raiser(), after();
}
FN void jumps_from_spare_stack(void) {
    use_stack(spare_stack), handle(SIGUSR1, jumping_handler, SA_ONSTACK);
    for (volatile int round = 0; round < 100; round++) {
        if (!sigsetjmp(landing, 1)) raiser();
        after();
    }
}
// The handler abandons whatever it interrupts, which is often the profiler's code.
FN void storm_of_jumps(void) {
    handle(SIGALRM, jumping_handler, 0);
    if (!sigsetjmp(landing, 1)) set_timer(ITIMER_REAL, 100);
    while (handled < 2000) leaf();
    signal(SIGALRM, SIG_IGN);
    TIMES(1000) work();
    spin();
}

FN void own_sigprof(void) {
    handle(SIGPROF, handler, 0), set_timer(ITIMER_PROF, 10000);
    spin();
    set_timer(ITIMER_PROF, 0);
    CHECK(handled >= 1 && handled <= 30);
}
FN void own_realtime_handlers(void) {
    for (int signal = SIGRTMIN; signal <= SIGRTMAX; signal++) handle(signal, handler, 0);
    spin();
    CHECK(handled == 0);
    for (int signal = SIGRTMIN; signal <= SIGRTMAX; signal++) {
        struct sigaction action;
        CHECK(sigaction(signal, NULL, &action) == 0 && action.sa_handler == handler);
        raise(signal);
        CHECK(handled == signal - SIGRTMIN + 1);
    }
}
FN void reset_dispositions(void) {
    for (int number = 1; number <= SIGRTMAX; number++) signal(number, SIG_DFL);
    spin();
}
FN void blocked_signals(void) {
    sigset_t all, found;
    sigfillset(&all), sigprocmask(SIG_BLOCK, &all, NULL);
    spin();
    sigprocmask(SIG_BLOCK, NULL, &found);
    for (int signal = SIGRTMIN; signal <= SIGRTMAX; signal++) CHECK(sigismember(&found, signal));
    CHECK(sigtimedwait(&all, NULL, &(struct timespec){0}) == -1 && errno == EAGAIN);
    raise(SIGRTMAX);
    CHECK(sigtimedwait(&all, NULL, &(struct timespec){0}) == SIGRTMAX);
}
FN void fatal_sigrtmax(void) { leaf(), raise(SIGRTMAX); }

FN void *spinner(void *unused) { return spin(), unused; }
FN void blocking_calls(void) {
    int poller = epoll_create1(0);
    struct epoll_event event;
    pthread_t thread = start_thread(spinner, NULL);
    TIMES(100) {
        FOR_CPU_SECONDS(0.001) leaf();
        CHECK(epoll_wait(poller, &event, 1, 1) == 0);
        CHECK(poll(NULL, 0, 1) == 0);
        CHECK(nanosleep(&(struct timespec){0, 100000}, NULL) == 0);
    }
    pthread_join(thread, NULL);
}

FN void *waiter(void *all) {
    int signal;
    spin();
    CHECK(sigwait(all, &signal) == 0 && signal == SIGTERM);
    return NULL;
}
FN void dedicated_thread(void) {
    sigset_t all;
    struct signalfd_siginfo information;
    sigfillset(&all), sigprocmask(SIG_BLOCK, &all, NULL);
    int fd = signalfd(-1, &all, SFD_NONBLOCK);
    FOR_CPU_SECONDS(0.05) CHECK(read(fd, &information, sizeof information) == -1);
    pthread_t thread = start_thread(waiter, &all);
    kill(getpid(), SIGTERM), pthread_join(thread, NULL);
}
FN void busy_handler(int signal) { spin(); }
FN void handler_that_blocks_all(void) {
    struct sigaction action = {.sa_handler = busy_handler};
    sigfillset(&action.sa_mask), sigaction(SIGUSR1, &action, NULL), raise(SIGUSR1);
}
FN void own_timer_on_sigrtmax(void) {
    timer_t timer;
    sigset_t last, none;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMAX};
    sigemptyset(&none), sigemptyset(&last), sigaddset(&last, SIGRTMAX);
    sigprocmask(SIG_BLOCK, &last, NULL), handle(SIGRTMAX, handler, 0);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL);
    spin();
    CHECK(handled == 0);
    sigsuspend(&none);
    CHECK(handled == 1);
}

static char *guarded_page;
FN void repair(int signal) { mprotect(guarded_page, 4096, PROT_READ | PROT_WRITE), leaf(); }
// Its first instruction faults, at the place that the patch has moved it to.
FN void store(char *place) { *place = 1, sink++; }
FN void handled_faults(void) {
    guarded_page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    handle(SIGSEGV, repair, 0);
    TIMES(10) store(guarded_page), mprotect(guarded_page, 4096, PROT_NONE), after();
}

int main(int argc, char **argv) {
    SCENARIO(storm);
    SCENARIO(storm_on_spare_stack);
    SCENARIO(storm_on_local_stack);
    SCENARIO(raised);
    SCENARIO(jumps_from_spare_stack);
    SCENARIO(storm_of_jumps);
    SCENARIO(own_sigprof);
    SCENARIO(own_realtime_handlers);
    SCENARIO(reset_dispositions);
    SCENARIO(blocked_signals);
    SCENARIO(fatal_sigrtmax);
    SCENARIO(blocking_calls);
    SCENARIO(dedicated_thread);
    SCENARIO(handler_that_blocks_all);
    SCENARIO(own_timer_on_sigrtmax);
    SCENARIO(handled_faults);
    return 2;
}
