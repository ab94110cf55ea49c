// Opens the library that its second argument names, in the way that its first does.
// With a third, it prints the library's writable mappings.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

__attribute__((no_instrument_function)) static void print_writable(const char *name) {
    FILE *maps = fopen("/proc/self/maps", "r");
    unsigned long start, end, offset;
    for (char line[4096], access[5]; fgets(line, sizeof line, maps);) {
        sscanf(line, "%lx-%lx %4s %lx", &start, &end, access, &offset);
        if (strstr(line, name) && access[1] == 'w') printf("%lx bytes at %lx\n", end - start, offset);
    }
}

int main(int argc, char **argv) {
    void *library = !strcmp(argv[1], "namespace") ? dlmopen(LM_ID_NEWLM, argv[2], RTLD_LAZY)
                    : dlopen(argv[2], RTLD_LAZY | (!strcmp(argv[1], "deep") ? RTLD_DEEPBIND : 0));
    ((void (*)(void))dlsym(library, "library_work"))();
    if (argc > 3) print_writable(strrchr(argv[2], '/'));
    return dlclose(library);
}
