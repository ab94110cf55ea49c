#include "common.h"
#include <dlfcn.h>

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
FN void missing(void) {
    CHECK(dlerror() == NULL && dlopen("./libmissing.so", RTLD_NOW) == NULL);
    puts(dlerror()), after();
}

int main(int argc, char **argv) {
    SCENARIO(by_runpath);
    SCENARIO(same_address);
    SCENARIO(reloads);
    SCENARIO(overwritten);
    SCENARIO(in_threads);
    SCENARIO(missing);
    return 2;
}
