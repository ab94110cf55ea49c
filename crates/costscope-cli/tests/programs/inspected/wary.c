// wary [SETTING...]: watches for any sign of an inspection until its input ends, and fails if it sees one.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(it) ((it) ? (void)0 : (printf("failed: %s\n", #it), exit(1)))

char *hoard;
static volatile int has_ended;
static int sockets[2];

static void on_signal(int number) { _exit(100 + number); }

static void on_alarm(int number) { has_ended = number; }

// Punishes one system call.
static void forbid(int number) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
}

// Never makes a call, and keeps a value in each register that a call would change, and in the carry flag.
static void spin(void) {
    long sum;
    __asm__ volatile("mov $1, %%rax; mov $2, %%rcx; mov $3, %%rdx; mov $4, %%rsi; mov $5, %%rdi; mov $6, %%r10;"
                     "mov $0, %%r11; movq $7, -128(%%rsp); stc;"
                     "1: xchg %%rcx, %%r11; mov %1, %%ecx; jrcxz 2f; jmp 3f; 2: xchg %%rcx, %%r11; jmp 1b;"
                     "3: adc %%r11, %%rax; add %%rdx, %%rax; add %%rsi, %%rax; add %%rdi, %%rax; add %%r10, %%rax;"
                     "add -128(%%rsp), %%rax"
                     : "=&a"(sum) : "m"(has_ended) : "rcx", "rdx", "rsi", "rdi", "r10", "r11", "cc");
    CHECK(sum == 29);
}

enum { PIECE = 1 << 18 };

static void *send_pieces(void *unused) {
    static unsigned char bytes[3][PIECE];
    struct iovec pieces[3];
    for (int i = 0; i < 3; i++) pieces[i] = (struct iovec){memset(bytes[i], i, PIECE), PIECE};
    for (;;) {
        CHECK(writev(sockets[0], pieces, 3) == 3 * PIECE);
        CHECK(sendmsg(sockets[0], &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 3}, 0) == 3 * PIECE);
    }
    return unused;
}

static void *receive_pieces(void *unused) {
    static unsigned char bytes[PIECE];
    for (int i = 0;; i = (i + 1) % 3) {
        CHECK(recv(sockets[1], bytes, PIECE, MSG_WAITALL) == PIECE);
        CHECK(bytes[0] == i && !memcmp(bytes, bytes + 1, PIECE - 1));
    }
    return unused;
}

static void *read_endlessly(void *unused) {
    static char bytes[1 << 22];
    for (int device = open("/dev/urandom", O_RDONLY);;) {
        CHECK(read(device, bytes, sizeof bytes) == sizeof bytes);
        CHECK(syscall(SYS_getrandom, bytes, sizeof bytes, 0) == sizeof bytes);
    }
    return unused;
}

int main(int count, char **arguments) {
    int is_spinning = 0;
    pthread_t thread;
    sigset_t mask;
    hoard = memset(malloc(1000), 1, 1000);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    signal(SIGCHLD, on_signal), signal(SIGTRAP, on_signal), signal(SIGCONT, on_signal), signal(SIGALRM, on_alarm);
    for (char **it = arguments + 1; it < arguments + count; it++) {
        if (!strcmp(*it, "subreaper")) prctl(PR_SET_CHILD_SUBREAPER, 1);
        else if (!strcmp(*it, "no_clone")) forbid(SYS_clone);
        else if (!strcmp(*it, "no_restart")) forbid(SYS_restart_syscall);
        else if (!strcmp(*it, "no_reboot")) forbid(SYS_reboot);
        else if (!strcmp(*it, "spin")) is_spinning = 1;
        else if (!strcmp(*it, "large")) hoard = memset(realloc(hoard, 200 << 20), 1, 200 << 20);
        else if (!strcmp(*it, "devices")) pthread_create(&thread, NULL, read_endlessly, NULL);
        else if (!strcmp(*it, "pieces")) {
            CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
            pthread_create(&thread, NULL, send_pieces, NULL), pthread_create(&thread, NULL, receive_pieces, NULL);
        } else return 2;
    }
    puts("ready"), fflush(stdout);
    if (is_spinning) spin();
    else CHECK(poll(&(struct pollfd){0, POLLIN, 0}, 1, 1000000) == 1);
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &mask) && !sigismember(&mask, SIGUSR1));
    CHECK(waitpid(-1, NULL, WNOHANG | __WALL) == -1 && errno == ECHILD);
    return 0;
}
