// Calls that come often enough to get stubs of their own.
#include "common.h"
#include <alloca.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

enum { OFTEN = 200000 };
void library_work(void);

FN void tell_site(void) { printf("%p\n", __builtin_return_address(0)); }
FN void middle(void) { tell_site(), sink++; }
FN void two_sites(void) { middle(), sink++, middle(), tell_site(), sink++; }

FN int compare(const void *one, const void *other) { return leaf(), 0; }
FN void two_sorts(void) {
    int pair[2] = {0};
    qsort(pair, 2, sizeof *pair, compare), sink++, qsort(pair, 2, sizeof *pair, compare), sink++;
}

static void (*volatile targets[2])(void) = {leaf, after};
FN void variable_frame(int len) {
    volatile char *bytes = alloca(len);
    bytes[0] = 1, leaf(), sink += bytes[0];
}
FN void large_frame(void) {
    volatile char bytes[20000];
    bytes[sink & 1] = 1, leaf(), sink += bytes[0];
}
FN void many_arguments(int a, int b, int c, int d, int e, int f, int g, int h) { leaf(), sink += g + h; }
FN void jumps(void) { sink++, leaf(); }
FN void jumps_through_pointer(int which) { sink++, targets[which](); }
FN void every_kind(int turn) {
    variable_frame(16 + turn % 512), large_frame(), many_arguments(1, 2, 3, 4, 5, 6, sink, turn);
    jumps(), jumps_through_pointer(turn & 1), targets[turn & 1](), library_work(), sink++;
}
FN void first(int turn) { every_kind(turn), sink++; }
FN void second(int turn) { every_kind(turn), sink++; }
FN void *busy(void *unused) {
    TIMES(OFTEN) first(turn), second(turn);
    return unused;
}
FN void alone(void) { busy(NULL), sink++; }
FN void in_threads(void) {
    pthread_t threads[4];
    TIMES(4) threads[turn] = start_thread(busy, NULL);
    TIMES(4) pthread_join(threads[turn], NULL);
}
FN void on_fiber(void) { busy(NULL), sink++; }
FN void then_on_a_fiber(void) {
    static char stack[1 << 17];
    ucontext_t home, fiber;
    busy(NULL), getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, fiber.uc_link = &home;
    makecontext(&fiber, on_fiber, 0), swapcontext(&home, &fiber);
}

static volatile int one = 1;
FN int answer(int turn) { return sink += turn, sink++, one; }
FN long ask(void) {
    long sum = 0;
    TIMES(OFTEN) sum += answer(turn);
    return sum;
}
// As libraries for mocking do.
FN void replaced_function(void) {
    static const char RETURN_2[] = {0xb8, 2, 0, 0, 0, 0xc3};
    CHECK(ask() == OFTEN);
    CHECK(mprotect((void *)((size_t)answer & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    busy(NULL);
    void *volatile code = answer;
    memcpy(code, RETURN_2, sizeof RETURN_2);
    CHECK(ask() == 2 * OFTEN);
}

FN void sandboxed(void) {
    struct sock_filter kills_on_new_code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){6, kills_on_new_code}) == 0);
    busy(NULL), sink++;
}

FN void payer(void) { kept = malloc(1), sink++; }
FN void sinks(int depth) {
    kept = malloc(10);
    if (depth % 1000 == 0) payer();
    if (depth > 1) sinks(depth - 1);
    kept = malloc(100), sink++;
}
FN void dives(void) { sinks(50000), sink++; }
FN void dives_again(void) { sinks(50000), sink++; }
FN void deep(void) { dives(), dives_again(), sink++; }

// sub rsp, 264; call rdi; add rsp, 264; ret
static const char CALLS_ARGUMENT[] = "\x48\x81\xec\x08\x01\0\0\xff\xd7\x48\x81\xc4\x08\x01\0\0\xc3";
static void (*generated)(void (*)(void));
FN void inner(void) { leaf(), sink++; }
FN void one_user(void) { inner(), generated(payer), sink++; }
FN void other_user(void) { generated(payer), inner(), sink++; }
FN void through_generated_code(void) {
    generated = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(generated, CALLS_ARGUMENT, sizeof CALLS_ARGUMENT);
    TIMES(1000) one_user(), other_user();
}

// The kernel lets an ordinary user lock all memory only if the address space is under the limit.
FN void fits_usual_lock_limit(void) {
    long pages;
    TIMES(OFTEN) leaf();
    CHECK(fscanf(fopen("/proc/self/statm", "r"), "%ld", &pages) == 1 && pages * 4096 <= 8 << 20);
}

int main(int argc, char **argv) {
    SCENARIO(two_sites);
    SCENARIO(two_sorts);
    SCENARIO(alone);
    SCENARIO(in_threads);
    SCENARIO(then_on_a_fiber);
    SCENARIO(replaced_function);
    SCENARIO(sandboxed);
    SCENARIO(fits_usual_lock_limit);
    SCENARIO(deep);
    SCENARIO(through_generated_code);
    return 2;
}
