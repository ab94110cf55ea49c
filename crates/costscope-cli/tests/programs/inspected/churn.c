// Leaves each kind of free block that an allocator has, in several threads, and then waits.
// It writes to ./amounts the bytes and blocks that it has kept, and those that it has lost, by the allocator's own sizes.

#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { THREADS = 3, EACH = 30000, LOST = 50 };

void *kept[THREADS][EACH];
static pthread_barrier_t turn;
static size_t lost_bytes;

static void *make(unsigned *seed) {
    unsigned dice = rand_r(seed) % 1000, size = 1 + rand_r(seed) % 120;
    if (dice < 200) size *= 13;
    if (dice < 20) size *= 40;
    if (dice < 2) size *= 60;
    void *block = NULL;
    if (dice % 50 != 1) block = malloc(size);
    else if (posix_memalign(&block, 32 << rand_r(seed) % 8, size)) abort();
    explicit_bzero(block, malloc_usable_size(block));
    return block;
}

__attribute__((noinline)) static void lose(void) {
    for (int i = 0; i < LOST; i++) {
        void *block = malloc(20000);
        explicit_bzero(block, malloc_usable_size(block));
        lost_bytes += malloc_usable_size(block);
    }
}

__attribute__((noinline)) static void wipe_stack(void) {
    char room[1 << 14];
    explicit_bzero(room, sizeof room);
}

static void *work(void *argument) {
    unsigned own = (uintptr_t)argument, seed = own;
    if (own == 0) lose();
    for (int i = 0; i < EACH; i++) kept[own][i] = make(&seed);
    for (unsigned round = 0; round < 2; round++) {
        pthread_barrier_wait(&turn);
        void **blocks = kept[(own + round) % THREADS];
        for (int i = 0; i < EACH; i++) {
            if (rand_r(&seed) % 3) continue;
            free(blocks[i]);
            blocks[i] = i % 4 == 0 && i < EACH / 2 ? make(&seed) : NULL;
        }
    }
    wipe_stack();
    pthread_barrier_wait(&turn);
    while (own != 0) pause();
    return NULL;
}

int main(void) {
    pthread_t thread;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pthread_barrier_init(&turn, NULL, THREADS);
    for (uintptr_t i = 1; i < THREADS; i++) pthread_create(&thread, NULL, work, (void *)i);
    work(NULL);
    size_t bytes = 0, blocks = 0;
    for (int i = 0; i < THREADS * EACH; i++) {
        void *block = kept[i / EACH][i % EACH];
        if (block) bytes += malloc_usable_size(block), blocks++;
    }
    FILE *amounts = fopen("amounts", "w");
    fprintf(amounts, "%zu %zu %zu %d", bytes, blocks, lost_bytes, LOST), fclose(amounts);
    puts("ready"), fflush(stdout);
    return getchar() == 'a' ? (abort(), 1) : 0;
}
