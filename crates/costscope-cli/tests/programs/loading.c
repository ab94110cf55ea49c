#include "common.h"
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

FN void *use(const char *name, int times) {
    void *library = dlopen(name, RTLD_NOW);
    CHECK(library);
    void (*work)(void) = dlsym(library, "library_work");
    TIMES(times) work();
    CHECK(dlclose(library) == 0);
    return work;
}
FN void by_runpath(void) { use("libfirst.so", 3); }
FN void same_address(void) {
    void *first = use("./libfirst.so", 3);
    CHECK(use("./libother.so", 5) == first);
}
FN void reloads(void) { TIMES(100) use("./libfirst.so", 1); }
FN void overwritten(void) {
    use("./libfirst.so", 3);
    CHECK(system("cat libother.so >libfirst.so") == 0);
    use("./libfirst.so", 5);
}
FN void *loader(void *name) {
    TIMES(20) use(name, 1);
    return NULL;
}
FN void in_threads(void) {
    pthread_t first = start_thread(loader, "./libfirst.so");
    pthread_join(start_thread(loader, "./libother.so"), NULL), pthread_join(first, NULL);
}
// Each signal interrupts libc, which lies above the libraries that come and go.
static volatile int is_loading = 1;
FN void handler(int signal) { leaf(); }
FN void *signaller(void *unused) {
    while (is_loading) raise(SIGUSR1);
    return unused;
}
FN void among_signals(void) {
    pthread_t threads[4];
    signal(SIGUSR1, handler);
    TIMES(4) threads[turn] = start_thread(signaller, NULL);
    TIMES(300) use("./libfirst.so", 1);
    is_loading = 0;
    TIMES(4) pthread_join(threads[turn], NULL);
}
FN void missing(void) {
    CHECK(dlerror() == NULL && dlopen("./libmissing.so", RTLD_NOW) == NULL);
    puts(dlerror()), after();
}

FN void own_namespace(void) {
    void *library = dlmopen(LM_ID_NEWLM, "./libfirst.so", RTLD_NOW);
    CHECK(library);
    ((void (*)(void))dlsym(library, "library_work"))();
}
INLINE void use_copy_in(const char *descriptors) {
    char path[64];
    int copy = memfd_create("plugin", 0);
    CHECK(sendfile(copy, open("libfirst.so", O_RDONLY), NULL, 1 << 20) > 0);
    snprintf(path, sizeof path, "%s/%d", descriptors, copy);
    use(path, 1);
}
FN void from_memory(void) {
    use_copy_in("/proc/self/fd"), use_copy_in("/proc/thread-self/fd"), use_copy_in("/dev/fd");
}
FN void in_forked_child(void) {
    pid_t child = fork();
    if (!child) use("./libfirst.so", 3), _exit(0);
    reap(child), use("./libother.so", 5);
}

int main(int argc, char **argv) {
    SCENARIO(by_runpath);
    SCENARIO(same_address);
    SCENARIO(reloads);
    SCENARIO(overwritten);
    SCENARIO(in_threads);
    SCENARIO(among_signals);
    SCENARIO(missing);
    SCENARIO(own_namespace);
    SCENARIO(from_memory);
    SCENARIO(in_forked_child);
    return 2;
}
