// Prints what a process inherits.
#include "common.h"
#include <sys/resource.h>
#include <sys/stat.h>

FN void variables(void) {
    for (char **variable = environ; *variable; variable++) puts(*variable);
}
FN void descriptors(void) {
    TIMES(4096) if (fcntl(turn, F_GETFD) >= 0) printf("%d open, %d\n", turn, fcntl(turn, F_GETFD));
    printf("next %d\n", open("/dev/null", O_RDONLY));
}
FN void signals(void) {
    sigset_t mask;
    stack_t stack;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    for (int signal = 1; signal <= SIGRTMAX; signal++) {
        struct sigaction action = {0};
        int result = sigaction(signal, NULL, &action);
        printf("%d: %d %p %d\n", signal, result, action.sa_handler, sigismember(&mask, signal));
    }
    sigaltstack(NULL, &stack);
    printf("alternate stack %zu\n", stack.ss_size);
}
FN void limits(void) {
    struct rlimit limit;
    TIMES(RLIM_NLIMITS) getrlimit(turn, &limit), printf("%lu %lu\n", limit.rlim_cur, limit.rlim_max);
    printf("umask %o, children %d\n", umask(0), waitpid(-1, NULL, WNOHANG));
}
FN void everything(void) { variables(), descriptors(), signals(), limits(); }
FN void *in_thread(void *unused) { return signals(), unused; }
FN void in_descendants(void) {
    sigset_t last;
    sigemptyset(&last), sigaddset(&last, SIGRTMAX), sigprocmask(SIG_BLOCK, &last, NULL);
    signal(SIGRTMAX, SIG_IGN);
    pthread_join(start_thread(in_thread, NULL), NULL);
    fflush(stdout);
    execl("./inheritance", "inheritance", "everything", NULL);
}
FN void large_allocation(void) { CHECK(kept = malloc(200 << 20)); }

// As a launcher: runs a command with signals blocked and ignored.
FN void launch(char **command) {
    int changed[] = {SIGPIPE, SIGCHLD, SIGHUP, SIGUSR1, SIGRTMAX};
    sigset_t mask;
    sigemptyset(&mask);
    TIMES(5) signal(changed[turn], SIG_IGN), sigaddset(&mask, changed[turn]);
    sigprocmask(SIG_BLOCK, &mask, NULL);
    execv(command[0], command);
}

int main(int argc, char **argv) {
    SCENARIO(everything);
    SCENARIO(in_descendants);
    SCENARIO(large_allocation);
    launch(argv + 1);
    return 2;
}
