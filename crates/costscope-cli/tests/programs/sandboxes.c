// Programs that give up system calls, or make them without the C library's functions.
#include "common.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define KILL BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define IF(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1)
#define FILTER(flags, ...) \
    do { \
        struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), __VA_ARGS__}; \
        struct sock_fprog filter = {sizeof code / sizeof *code, code}; \
        CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0); \
        CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter) == 0); \
    } while (0)

static char **arguments;
static volatile int is_filtered, handled;

FN void inner(void) { TIMES(100) sink = sink + 1; }
// This takes several ticks, and asks for no clock.
FN void work(void) {
    TIMES(300000) inner();
    kept = malloc(24), free(kept);
}
INLINE void end(long call) { CHECK(write(1, "done\n", 5) == 5), syscall(call, 0); }

FN void strict(void) {
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT, 0, 0, 0) == 0);
    work(), end(SYS_exit);
}

FN void bare(void) {
    FILTER(0, IF(write), ALLOW, IF(exit_group), ALLOW, KILL);
    work(), _exit(write(1, "done\n", 5) != 5);
}

FN void *waits_and_works(void *unused) {
    for (free(malloc(24)), handled++; !is_filtered;) leaf();
    work(), __atomic_fetch_add(&is_filtered, 1, __ATOMIC_SEQ_CST);
    for (;;) sink = 0;
}
FN void for_all_threads(void) {
    TIMES(3) for (start_thread(waits_and_works, NULL); handled == turn;) usleep(100);
    FILTER(SECCOMP_FILTER_FLAG_TSYNC, IF(write), ALLOW, IF(exit_group), ALLOW, IF(rt_sigreturn), ALLOW, KILL);
    for (is_filtered = 1; is_filtered < 4;) {}
    end(SYS_exit_group);
}

INLINE void forbid_the_unusual(void) {
    FILTER(0, IF(timer_create), KILL, IF(sigaltstack), KILL, IF(gettid), KILL, IF(getppid), KILL, IF(prctl), KILL, ALLOW);
}
FN void *works_in_thread(void *unused) { return work(), NULL; }
FN void inherited(void) {
    forbid_the_unusual();
    pthread_join(start_thread(works_in_thread, NULL), NULL);
    pid_t child = fork();
    if (!child) work(), execl(arguments[0], arguments[0], "work", NULL);
    reap(child);
}

FN void inherited_without_mappings(void) {
    FILTER(0, IF(mremap), KILL, ALLOW);
    work(), execl(arguments[0], arguments[0], "work", NULL);
}

// The program emulates a call that its filter traps.
FN void emulates(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    CHECK(info->si_call_addr == (void *)registers[REG_RIP]);
    handled++, registers[REG_RAX] = info->si_syscall == SYS_getpid ? 12345 : -EPERM;
}
FN void trapped(void) {
    CHECK(sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = emulates, .sa_flags = SA_SIGINFO}, NULL) == 0);
    struct sock_filter trap = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP);
    FILTER(0, IF(getpid), trap, IF(rt_sigaction), trap, IF(clock_gettime), trap, IF(mprotect), trap, ALLOW);
    work();
    CHECK(syscall(SYS_getpid) == 12345 && signal(SIGINT, SIG_IGN) == SIG_ERR && errno == EPERM);
    CHECK(handled == 2);
}

// libseccomp finds out what the kernel has by calls that fail.
FN void refused(void) {
    struct sock_filter invalid[] = {KILL, BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, NULL) == -1 && errno == EINVAL);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, NULL) == -1 && errno == EFAULT);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){2, invalid}) == -1 && errno == EINVAL);
    work(), spin(), sink++;
}

FN void raw_execve(void) { syscall(SYS_execve, arguments[0], (char *[]){"again", "work", NULL}, environ), CHECK(0); }
FN void raw_execveat(void) {
    char *again[] = {"again", "work", NULL};
    CHECK(syscall(SYS_execveat, AT_FDCWD, arguments[0], again, 8, 0) == -1 && errno == EFAULT);
    syscall(SYS_execveat, open(arguments[0], O_RDONLY), "", again, NULL, AT_EMPTY_PATH), CHECK(0);
}

int main(int argc, char **argv) {
    arguments = argv, kept = malloc(24), free(kept);
    SCENARIO(work);
    SCENARIO(strict);
    SCENARIO(bare);
    SCENARIO(for_all_threads);
    SCENARIO(inherited);
    SCENARIO(inherited_without_mappings);
    SCENARIO(trapped);
    SCENARIO(refused);
    SCENARIO(raw_execve);
    SCENARIO(raw_execveat);
    return 2;
}
