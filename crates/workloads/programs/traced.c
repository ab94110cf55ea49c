// Does a little of everything that a tracer must follow, in the same order in every run.
// Its arguments are a name for each thread, then `--`, then libraries to open in turn.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNTRACED __attribute__((no_instrument_function))

long linked_work(long);

static _Atomic long total;

static inline __attribute__((always_inline)) void add(long amount) { total += amount; }

__attribute__((noinline)) static long fibonacci(int n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

static void work(int depth) {
    add(fibonacci(depth));
    add(linked_work(depth));
}

struct worker {
    pthread_t thread;
    const char *name;
    int depth;
};

// LTTng reads a thread's name once, at its first event.
UNTRACED static void *start_worker(void *argument) {
    struct worker *worker = argument;
    prctl(PR_SET_NAME, worker->name);
    work(worker->depth);
    return NULL;
}

static void run_threads(int count, char **names) {
    struct worker workers[count + 1];
    for (int n = 0; n < count; n++) {
        workers[n] = (struct worker){.name = names[n], .depth = 12 + n};
        if (pthread_create(&workers[n].thread, NULL, start_worker, &workers[n])) exit(1);
    }
    for (int n = 0; n < count; n++) pthread_join(workers[n].thread, NULL);
}

static void run_plugin(const char *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    if (!plugin) fprintf(stderr, "%s\n", dlerror()), exit(1);
    long (*plugin_work)(long) = dlsym(plugin, "plugin_work");
    add(plugin_work(3));
    dlclose(plugin);
}

static void run_child(void) {
    int status;
    if (fork() == 0) work(5), _exit(0);
    if (wait(&status) < 0 || status != 0) exit(1);
}

int main(int count, char **arguments) {
    int divider = 1;
    while (divider < count && strcmp(arguments[divider], "--")) divider++;
    work(4);
    run_threads(divider - 1, arguments + 1);
    run_child();
    for (int n = divider + 1; n < count; n++) run_plugin(arguments[n]);
    printf("%ld\n", total);
}
