// Preloaded, this runs the shell command in AT_EXIT where `run` takes its last census. The command has the
// program's id in $PPID, and the program fails if the command does.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *command;

__attribute__((constructor)) static void start(void) {
    command = getenv("AT_EXIT");
    unsetenv("AT_EXIT");
    unsetenv("LD_PRELOAD");
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
}

void _exit(int status) {
    pid_t child;
    int outcome = 1;
    char *words[] = {"sh", "-c", command, NULL};
    if (posix_spawnp(&child, "sh", NULL, NULL, words, environ) == 0) waitpid(child, &outcome, 0);
    for (;;) syscall(SYS_exit_group, outcome ? 99 : status);
}

void _Exit(int status) { _exit(status); }

void exit(int status) {
    fflush(NULL);
    _exit(status);
}

typedef int Main(int, char **, char **);
static Main *real_main;

static int main_and_exit(int count, char **arguments, char **environment) {
    exit(real_main(count, arguments, environment));
}

int __libc_start_main(Main *main, int count, char **arguments, void *a, void *b, void *c, void *d) {
    int (*start)(Main *, int, char **, void *, void *, void *, void *) = dlsym(RTLD_NEXT, "__libc_start_main");
    real_main = main;
    return start(main_and_exit, count, arguments, a, b, c, d);
}
