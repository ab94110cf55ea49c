#include "traced.h"
#include <dirent.h>
#include <dlfcn.h>
#include <spawn.h>

extern char **environ;
static char *again[] = {"./processes", "image", NULL};

FN void image(void) { leaf(); }

FN pid_t splits(pid_t (*how)(void)) { return leaf(), how(); }
FN void in_child(void) { TIMES(3) leaf(); }
UNTRACED static void fork_by(pid_t (*how)(void)) {
    pid_t child = splits(how);
    if (!child) in_child(), _exit(0);
    reap(child), after();
}
FN void forks(void) { fork_by(fork); }
// This one runs no atfork handlers.
FN void forks_bare(void) { fork_by(dlsym(RTLD_DEFAULT, "_Fork")); }

FN void forks_twice(void) {
    int ends[2];
    char byte;
    CHECK(pipe(ends) == 0);
    pid_t child = fork();
    if (!child) {
        if (!fork()) in_child();
        _exit(0);
    }
    reap(child), close(ends[1]);
    CHECK(read(ends[0], &byte, 1) == 0);
    after();
}

FN void *forker(void *unused) { return forks(), unused; }
FN void forks_in_thread(void) { pthread_join(start_thread(forker, NULL), NULL); }

FN void replaces(const char *path) { execv(path, again); }
FN void vforks(void) {
    pid_t child = vfork();
    if (!child) in_child(), replaces(again[0]), _exit(1);
    reap(child), after();
}
FN void spawns(void) {
    pid_t child;
    CHECK(posix_spawn(&child, again[0], NULL, NULL, again, (char *[]){NULL}) == 0);
    reap(child), after();
}
FN void shells_out(void) { CHECK(system("./processes image") == 0), after(); }
FN void execs(void) { leaf(), replaces(again[0]); }
FN void exec_fails(void) { replaces("./missing"), printf("%d\n", errno), after(); }

FN void *use(const char *name, int times) {
    void *library = dlopen(name, RTLD_NOW);
    CHECK(library);
    void (*work)(void) = dlsym(library, "library_work");
    TIMES(times) work();
    CHECK(dlclose(library) == 0);
    return work;
}
FN void same_address(void) {
    void *first = use("./libfirst.so", 2);
    CHECK(use("./libother.so", 3) == first && use("./libfirst.so", 1) == first);
}

FN void looks_around(void) {
    CHECK(waitpid(-1, NULL, WNOHANG | __WALL) == -1 && errno == ECHILD);
    DIR *descriptors = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(descriptors));) puts(entry->d_name);
    sigset_t pending;
    sigpending(&pending), printf("%d\n", sigismember(&pending, SIGCHLD));
}

FN void daemonises(void) {
    CHECK(chdir("/") == 0);
    for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
    forks();
}

int main(int argc, char **argv) {
    SCENARIO(image);
    SCENARIO(forks);
    SCENARIO(forks_bare);
    SCENARIO(forks_twice);
    SCENARIO(forks_in_thread);
    SCENARIO(vforks);
    SCENARIO(spawns);
    SCENARIO(shells_out);
    SCENARIO(execs);
    SCENARIO(exec_fails);
    SCENARIO(same_address);
    SCENARIO(looks_around);
    SCENARIO(daemonises);
    return 2;
}
