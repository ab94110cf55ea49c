// Opens the library that its second argument names, in the way that its first does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

int main(int argc, char **argv) {
    void *library = !strcmp(argv[1], "namespace") ? dlmopen(LM_ID_NEWLM, argv[2], RTLD_LAZY)
                    : dlopen(argv[2], RTLD_LAZY | (!strcmp(argv[1], "deep") ? RTLD_DEEPBIND : 0));
    ((void (*)(void))dlsym(library, "library_work"))();
    return dlclose(library);
}
