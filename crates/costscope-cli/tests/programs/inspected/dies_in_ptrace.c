// Preloaded into a tracer, this kills it just after its call of ptrace number DIE_AT. Of a run of writes
// or reads, only the first counts.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

long ptrace(int request, pid_t task, void *address, void *data) {
    static int calls, last;
    long (*real)(int, pid_t, void *, void *) = dlsym(RTLD_NEXT, "ptrace");
    long result = real(request, task, address, data);
    if ((request != last || request > 5) && ++calls == atoi(getenv("DIE_AT"))) kill(getpid(), SIGKILL);
    last = request;
    return result;
}
