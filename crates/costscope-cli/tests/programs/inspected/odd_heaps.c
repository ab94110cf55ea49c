// odd_heaps overflow|sbrk|long_arena: makes one of the rarer shapes of glibc's heap, and waits.

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

char *kept[3000];

static void *fill_an_arena(void *unused) {
    for (int i = 0; i < 3000; i++) kept[i] = malloc(60000 + 8 * i);
    return unused;
}

int main(int count, char **arguments) {
    pthread_t thread;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (!strcmp(arguments[count - 1], "long_arena")) {
        pthread_create(&thread, NULL, fill_an_arena, NULL), pthread_join(thread, NULL);
    } else {
        for (int i = 0; i < 100; i++) {
            kept[i] = calloc(1, 10000);
            if (i == 50 && !strcmp(arguments[count - 1], "sbrk")) *(void **)sbrk(1 << 16) = calloc(1, 777);
        }
    }
    if (!strcmp(arguments[count - 1], "overflow")) memset(kept[20], 'x', malloc_usable_size(kept[20]) + 8);
    char byte;
    _exit(write(1, "ready\n", 6) != 6 || read(0, &byte, 1));
}
