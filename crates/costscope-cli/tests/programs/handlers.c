// What a program's signal handlers can see. Build with -fexceptions -fnon-call-exceptions -rdynamic -Wl,-z,now.
#include "common.h"
#include <dlfcn.h>
#include <execinfo.h>
#include <poll.h>
#include <setjmp.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

#define UNHOOKED __attribute__((no_instrument_function))
#define REGISTER(context, name) ((ucontext_t *)(context))->uc_mcontext.gregs[REG_##name]

typedef void Handler(int, siginfo_t *, void *);
static volatile int handled, ready;

INLINE void catch(int signal, Handler *handler, int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    CHECK(sigaction(signal, &action, NULL) == 0);
}

INLINE void alarm_every(int microseconds) {
    struct timeval period = {0, microseconds};
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL) == 0);
}

FN int is_on_stack(const char *name) {
    void *frames[64];
    Dl_info place;
    for (int count = backtrace(frames, 64); count--;)
        if (dladdr(frames[count], &place) && place.dli_sname && !strcmp(place.dli_sname, name)) return 1;
    return 0;
}

// Each kind of stub, and the runtime's slow path: qsort's callback has a caller that is no cost centre.
static void (*volatile pointer)(void) = leaf;
FN int compare(const void *a, const void *b) { return leaf(), *(char *)a - *(char *)b; }
FN void every_kind_of_call(void) {
    char letters[] = "dbca";
    leaf(), pointer(), qsort(letters, 4, 1, compare), sigaction(SIGUSR2, NULL, NULL), sink++;
}

FN void takes_backtrace(int signal, siginfo_t *info, void *context) {
    CHECK(is_on_stack("sampled"));
    if (++handled == 3000) alarm_every(0);
}
FN void sampled(void) {
    is_on_stack("main");
    catch(SIGALRM, takes_backtrace, 0), alarm_every(300);
    while (handled < 3000) every_kind_of_call();
    catch(SIGALRM, (Handler *)SIG_IGN, 0);
}

// A collector that stops threads by a signal looks for their pointers between here and the stack's end.
static char *stack_end;
FN void checks_stack(int signal, siginfo_t *info, void *context) {
    char *sp = (char *)REGISTER(context, RSP), here;
    CHECK(&here < sp && sp < stack_end && stack_end - &here < 65536);
    handled++;
}
FN void keeps_its_stack(void) {
    stack_end = __builtin_frame_address(0);
    catch(SIGALRM, checks_stack, 0), alarm_every(100);
    while (handled < 5000) every_kind_of_call();
    alarm_every(0);
}

FN void cleans_up(void *unused) { handled++; }
FN UNHOOKED void calls_forever(void) {
    for (ready = 1;;) pointer();
}
FN void *cancellable(void *unused) {
    pthread_cleanup_push(cleans_up, NULL);
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    void (*volatile may_throw)(void) = calls_forever;
    may_throw();
    pthread_cleanup_pop(0);
    return NULL;
}
FN void cancelled(void) {
    TIMES(100) {
        ready = 0;
        pthread_t thread = start_thread(cancellable, NULL);
        while (!ready) usleep(100);
        usleep(200), pthread_cancel(thread), pthread_join(thread, NULL);
    }
    CHECK(handled == 100);
}

// The load takes two bytes, so the jump to a stub replaces the next instructions too.
__asm__(".text\n.globl fetch\n.type fetch, @function\nfetch:\n.cfi_startproc\n"
        "mov (%rdi), %eax\ninc %eax\ninc %eax\nret\n.cfi_endproc\n.size fetch, .-fetch\n"
        ".globl invalid\n.type invalid, @function\ninvalid:\n.cfi_startproc\n"
        "push %rbx\nud2\nmov $5, %eax\npop %rbx\nret\n.cfi_endproc\n.size invalid, .-invalid");
int fetch(int *), invalid(void);
static int *page;
FN int gives_seven(void) { return 7; }

FN void mends_fault(int signal, siginfo_t *info, void *context) {
    if (signal == SIGILL) {
        CHECK(REGISTER(context, RIP) == (greg_t)invalid + 1 && info->si_addr == (char *)invalid + 1);
        REGISTER(context, RIP) += 2;
        return;
    }
    CHECK(REGISTER(context, RIP) == (greg_t)fetch && info->si_addr == page);
    CHECK(is_on_stack("fetch") && is_on_stack("faults"));
    switch (handled++ % 3) {
    case 0: mprotect(page, 4096, PROT_READ); break;
    case 1: REGISTER(context, RIP) = (greg_t)gives_seven; break;
    case 2: REGISTER(context, RIP) += 2, REGISTER(context, RAX) = 40;
    }
}
FN void faults(void) {
    int zero = 0, expected[] = {2, 7, 42};
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    catch(SIGSEGV, mends_fault, 0), catch(SIGILL, mends_fault, 0);
    // The site has a stub of its own by the end.
    TIMES(600000) {
        int is_bad = turn % 50000 == 0;
        if (is_bad) mprotect(page, 4096, PROT_NONE), CHECK(invalid() == 5);
        int wanted = is_bad ? expected[handled % 3] : 2;
        CHECK(fetch(is_bad ? page : &zero) == wanted);
    }
}

static char room[1 << 16];
INLINE size_t room_used(void) {
    size_t free = 0;
    while (room[free] == 'x') free++;
    return sizeof room - free;
}
FN void works(void) {
    FOR_CPU_SECONDS(0.1) TIMES(10000) leaf(), pointer(), free(kept), kept = malloc(1);
}
FN void on_a_fiber(void) {
    ucontext_t home, fiber;
    works();
    memset(room, 'x', sizeof room);
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){room, 0, sizeof room}, fiber.uc_link = &home;
    makecontext(&fiber, works, 0);
    swapcontext(&home, &fiber);
    CHECK(room_used() < 1024);
}

static size_t frame_len;
FN void works_in_handler(int signal, siginfo_t *info, void *context) {
    frame_len = room + sizeof room - (char *)context;
    works(), sink++;
}
FN void on_a_signal_stack(void) {
    works();
    memset(room, 'x', sizeof room);
    CHECK(sigaltstack(&(stack_t){room, 0, sizeof room}, NULL) == 0);
    catch(SIGUSR1, works_in_handler, SA_ONSTACK), raise(SIGUSR1);
    CHECK(frame_len < sizeof room && room_used() < frame_len + 1024);
}

FN void show_stack(const char *when) {
    stack_t stack;
    CHECK(sigaltstack(NULL, &stack) == 0);
    int is_on_it = (size_t)((char *)&stack - room) < sizeof room;
    printf("%s: %d %zu %x %d\n", when, stack.ss_sp == room, stack.ss_size, stack.ss_flags, is_on_it);
}
FN void set_stack(void *start, int flags, size_t len) {
    int result = sigaltstack(&(stack_t){start, flags, len}, NULL);
    printf("set: %d\n", result ? errno : 0), show_stack("then");
}
FN void shows_stack(int signal, siginfo_t *info, void *context) {
    show_stack("in a handler");
    printf("context: %d\n", ((ucontext_t *)context)->uc_stack.ss_sp == room);
    if (signal == SIGUSR1) raise(SIGUSR2);
    if (signal == SIGUSR1 && !handled++) set_stack(room, 0, 9000);
}
FN void *in_a_thread(void *unused) { return show_stack("in a thread"), NULL; }
FN void own_signal_stacks(void) {
    enum { AUTODISARM = 1u << 31 };
    show_stack("at first");
    catch(SIGUSR1, shows_stack, SA_ONSTACK), catch(SIGUSR2, shows_stack, 0);
    set_stack(room, 0, 100), set_stack(room, 64, sizeof room), set_stack(room, 0, sizeof room);
    CHECK(sigaltstack((stack_t *)8, NULL) == -1 && errno == EFAULT);
    CHECK(sigaltstack(NULL, (stack_t *)8) == -1 && errno == EFAULT);
    raise(SIGUSR1), raise(SIGUSR2), show_stack("afterwards");
    pthread_join(start_thread(in_a_thread, NULL), NULL);
    fflush(stdout);
    pid_t child = fork();
    if (!child) raise(SIGUSR1), exit(0);
    reap(child);
    set_stack(room, AUTODISARM, sizeof room), raise(SIGUSR1), show_stack("afterwards");
    set_stack(NULL, SS_DISABLE, 0), raise(SIGUSR1);
}

static sigjmp_buf rescue;
FN void escapes(int signal, siginfo_t *info, void *context) { siglongjmp(rescue, 1); }
FN int bottomless(volatile char *outer) {
    volatile char inner[200] = {*outer};
    return *outer ? 0 : bottomless(inner) + inner[1];
}
FN void overflows(void) {
    CHECK(sigaltstack(&(stack_t){room, 0, sizeof room}, NULL) == 0);
    catch(SIGSEGV, escapes, SA_ONSTACK);
    while (handled++ < 3)
        if (!sigsetjmp(rescue, 1)) bottomless(""), CHECK(!"the stack has an end");
}

FN void shows_mask(int signal, siginfo_t *info, void *context) {
    unsigned long now[16];
    sigprocmask(SIG_BLOCK, NULL, (sigset_t *)now);
    printf("%d: %lx, then %lx\n", signal, *now, *(unsigned long *)&((ucontext_t *)context)->uc_sigmask);
}
FN void show_action(int signal) {
    struct sigaction action;
    CHECK(sigaction(signal, NULL, &action) == 0);
    printf("%d %x %lx\n", action.sa_sigaction == shows_mask, action.sa_flags, *(unsigned long *)&action.sa_mask);
}
FN void own_actions(void) {
    int flags[] = {0, SA_NODEFER, SA_RESETHAND, SA_RESTART | SA_ONSTACK};
    struct sigaction action = {.sa_sigaction = shows_mask};
    sigaddset(&action.sa_mask, SIGHUP), sigaddset(&action.sa_mask, SIGKILL);
    TIMES(4) {
        action.sa_flags = SA_SIGINFO | flags[turn];
        sigaction(SIGUSR1, &action, NULL), show_action(SIGUSR1), raise(SIGUSR1), show_action(SIGUSR1);
    }
    CHECK(sigaction(SIGKILL, &action, NULL) == -1 && errno == EINVAL);
    CHECK(syscall(SYS_rt_sigaction, SIGUSR1, 8, NULL, 8) == -1 && errno == EFAULT);

    sigset_t blocked, waiting;
    sigemptyset(&blocked), sigaddset(&blocked, SIGUSR1), sigaddset(&blocked, SIGTERM);
    sigemptyset(&waiting), sigaddset(&waiting, SIGINT);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    raise(SIGUSR1), sigsuspend(&waiting);
    raise(SIGUSR1), ppoll(NULL, 0, NULL, &waiting);
    raise(SIGUSR1), pselect(0, NULL, NULL, NULL, NULL, &waiting);
    raise(SIGUSR1), epoll_pwait(epoll_create1(0), &(struct epoll_event){0}, 1, -1, &waiting);
}

INLINE long own_system_call(long number, long a, void *b, void *c, long d) {
    register long fourth __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(fourth) : "rcx", "r11", "memory");
    return number;
}
FN void resets_every_signal(void) {
    unsigned long none[4] = {0}, old[4];
    for (int signal = 1; signal <= 64; signal++) syscall(SYS_rt_sigaction, signal, none, NULL, 8);
    FOR_CPU_SECONDS(0.02) leaf();
    for (int signal = 1; signal <= 64; signal++) own_system_call(SYS_rt_sigaction, signal, none, old, 8);
    CHECK(own_system_call(SYS_rt_sigaction, 33, NULL, old, 8) == 0 && !memcmp(old, none, sizeof old));
    spin(), sink++;
}

int main(int argc, char **argv) {
    SCENARIO(sampled);
    SCENARIO(keeps_its_stack);
    SCENARIO(cancelled);
    SCENARIO(faults);
    SCENARIO(on_a_fiber);
    SCENARIO(on_a_signal_stack);
    SCENARIO(own_signal_stacks);
    SCENARIO(overflows);
    SCENARIO(own_actions);
    SCENARIO(resets_every_signal);
    return 2;
}
