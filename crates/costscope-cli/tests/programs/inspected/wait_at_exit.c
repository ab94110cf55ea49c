// Preloaded, this holds a program where `run` takes its last census, until its input ends.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

void exit(int status) {
    char byte;
    fflush(NULL);
    if (write(1, "waiting\n", 8) == 8) while (read(0, &byte, 1) > 0) {}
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
