#include "common.h"
#include <spawn.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static char *self;
static char *no_variables[] = {NULL};
#define AGAIN(scenario) ((char *[]){self, scenario, NULL})

FN void child_work(void) {
    TIMES(7) leaf();
    kept = malloc(50);
}
FN void new_image(void) { child_work(); }
FN void lists_variables(void) {
    for (char **variable = environ; *variable; variable++) puts(*variable);
    child_work();
}

FN void forked(void) {
    TIMES(3) {
        leaf();
        pid_t child = fork();
        if (!child) child_work(), _exit(0);
        reap(child), after();
    }
}
FN void busy_child(void) {
    pid_t child = fork();
    if (!child) spin(), _exit(0);
    reap(child);
}
FN void raw_fork(void) {
    leaf();
    pid_t child = syscall(SYS_fork);
    // Both run at once, so that shared counters would lose entries.
    TIMES(2000000) after();
    if (!child) child_work(), _exit(0);
    reap(child);
}
FN void *churn(void *unused) { for (;;) after(), free(malloc(16)); }
FN void fork_among_threads(void) {
    start_thread(churn, NULL);
    TIMES(50) {
        pid_t child = fork();
        if (!child) child_work(), _exit(0);
        reap(child);
    }
}
FN void vforked(void) {
    TIMES(3) {
        pid_t child = vfork();
        if (!child) execv(self, AGAIN("new_image")), _exit(1);
        reap(child), after();
    }
    if (!vfork()) execv("./missing", AGAIN("")), _exit(0);
    spin();
}
FN void spawned_bare(void) {
    pid_t child;
    CHECK(posix_spawn(&child, self, NULL, NULL, AGAIN("lists_variables"), no_variables) == 0);
    reap(child);
    CHECK(posix_spawn(&child, "./missing", NULL, NULL, AGAIN(""), no_variables) == ENOENT);
    after();
}
FN void through_shell(void) {
    char line[100];
    CHECK(system("./processes new_image") == 0);
    FILE *pipe = popen("./processes new_image", "r");
    while (fgets(line, sizeof line, pipe)) printf("read %s", line);
    CHECK(pclose(pipe) == 0);
}
FN void replaced(void) { spin(), execv(self, AGAIN("new_image")); }
FN void replaced_by_descriptor(void) {
    leaf(), fexecve(open(self, O_RDONLY), AGAIN("lists_variables"), no_variables);
}
FN void failed_exec(void) {
    leaf();
    CHECK(execv("./missing", AGAIN("")) == -1 && errno == ENOENT);
    after(), spin();
}
FN void closes_then_execs(void) {
    for (int fd = 3; fd < 1024; fd++) close(fd);
    CHECK(chdir("/") == 0 && clearenv() == 0);
    execv("/proc/self/exe", AGAIN("new_image"));
}
FN void static_child(void) { leaf(), CHECK(system("./static lists_variables | grep -c =") == 0); }

// Works only once the process that was started is gone.
FN void daemonised(void) {
    pid_t parent = getpid();
    if (fork()) return;
    CHECK(setsid() > 0 && chdir("/") == 0);
    for (int fd = 0; fd < 1024; fd++) close(fd);
    while (getppid() == parent) usleep(1000);
    spin(), child_work(), _exit(0);
}
// Lives until its input ends, which the test decides.
FN void straggler(void) {
    int ready[2];
    char byte;
    CHECK(pipe(ready) == 0);
    if (!fork()) {
        child_work(), close(ready[1]), wait_for_end_of_input();
        after(), say("straggler ends"), _exit(0);
    }
    close(ready[1]);
    CHECK(read(ready[0], &byte, 1) == 0);
}

FN int cloned_work(void *unused) { return child_work(), 0; }
FN void cloned(void) {
    static _Alignas(16) char stack[1 << 16];
    reap(clone(cloned_work, stack + sizeof stack, SIGCHLD, NULL));
    after();
}
FN void *execer(void *unused) { return leaf(), execv(self, AGAIN("new_image")), unused; }
FN void exec_in_thread(void) { pthread_join(start_thread(execer, NULL), NULL); }
FN void many_children(void) {
    TIMES(1000) {
        pid_t child = fork();
        if (!child) leaf(), _exit(0);
        reap(child);
    }
}
// Only root can change user; for others this is a plain exec.
FN void drops_privileges(void) {
    int program = open(self, O_RDONLY);
    if (getuid() == 0) CHECK(setgid(65534) == 0 && setuid(65534) == 0);
    forked(), fflush(stdout), dup2(1, 2);
    fexecve(program, AGAIN("lists_variables"), no_variables);
}
FN void no_spare_descriptors(void) {
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
    forked(), spin();
}

int main(int argc, char **argv) {
    self = argv[0];
    SCENARIO(new_image);
    SCENARIO(lists_variables);
    SCENARIO(forked);
    SCENARIO(busy_child);
    SCENARIO(raw_fork);
    SCENARIO(fork_among_threads);
    SCENARIO(vforked);
    SCENARIO(spawned_bare);
    SCENARIO(through_shell);
    SCENARIO(replaced);
    SCENARIO(replaced_by_descriptor);
    SCENARIO(failed_exec);
    SCENARIO(closes_then_execs);
    SCENARIO(static_child);
    SCENARIO(daemonised);
    SCENARIO(straggler);
    SCENARIO(cloned);
    SCENARIO(exec_in_thread);
    SCENARIO(many_children);
    SCENARIO(drops_privileges);
    SCENARIO(no_spare_descriptors);
    return 2;
}
