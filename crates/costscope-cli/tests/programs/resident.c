// Ways for memory to be resident, to peak, and to come and go. The argument names a scenario. Figures
// from elsewhere are printed, each as a name, a tab and a number.

#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define OUTLINED __attribute__((noinline))
#define MIB (1L << 20)

static void *filled(void *block, size_t size) {
    memset(block, 1, size);
    __asm__ volatile("" : : "r"(block) : "memory");
    return block;
}

#define MADE(size) filled(malloc(size), size)
#define MAPPED(size, flags) mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0)

static void on_threads(int count, void *(*work)(void *)) {
    pthread_t threads[8];
    for (long i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

// ---- The allocator's free space

enum { BURST = 20000 };
void *survivors[2][BURST];
pthread_barrier_t both;

OUTLINED void *burst(void *thread) {
    void **all = survivors[(long)thread];
    free(all[0]); // With that, the first thread makes its arena outside malloc.
    for (int i = 0; i < BURST; i++) all[i] = MADE(1000);
    pthread_barrier_wait(&both);
    for (int i = 0; i < BURST; i++)
        if (i % 100 != 99) free(all[i]), all[i] = NULL;
    return NULL;
}

int mallctl(const char *, void *, size_t *, void *, size_t) __attribute__((weak));
void mi_process_info(size_t *, size_t *, size_t *, size_t *, size_t *, size_t *, size_t *, size_t *) __attribute__((weak));

OUTLINED void free_space(void) {
    pthread_barrier_init(&both, NULL, 2);
    survivors[0][0] = malloc(1);
    on_threads(2, burst);
    size_t epoch = 1, len = sizeof epoch, resident, active, allocated, unused;
    if (mallctl) {
        mallctl("epoch", &epoch, &len, &epoch, len);
        mallctl("stats.resident", &resident, &len, NULL, 0);
        mallctl("stats.allocated", &allocated, &len, NULL, 0);
        mallctl("stats.active", &active, &len, NULL, 0);
        printf("least\t%zu\nmost\t%zu\n", active - allocated, resident - allocated);
    } else if (mi_process_info) {
        mi_process_info(&unused, &unused, &unused, &unused, &unused, &resident, &unused, &unused);
        printf("committed\t%zu\n", resident);
    } else {
#if __GLIBC_PREREQ(2, 33)
        printf("free\t%zu\n", mallinfo2().fordblks);
#else
        printf("free\t%d\n", mallinfo().fordblks);
#endif
    }
}

// ---- Mappings, files and untouched blocks

char *segments[20], *reserved, *vast, *from_kernel, zeros[12 * MIB];
struct chunk {
    struct chunk *older;
};
struct region {
    struct chunk *newest;
} *region;

OUTLINED void grow_index(void) {
    for (int i = 0; i < 20; i++) segments[i] = filled(MAPPED(MIB, MAP_PRIVATE), MIB);
    munmap(segments[0] + MIB / 2, MIB / 2);
    segments[1] = filled(mremap(segments[1], MIB, 3 * MIB / 2, MREMAP_MAYMOVE), 3 * MIB / 2);
}

OUTLINED void add_chunk(void) {
    struct chunk *chunk = filled(MAPPED(MIB, MAP_PRIVATE), MIB);
    chunk->older = region->newest, region->newest = chunk;
}

OUTLINED void reserve(void) { reserved = filled(malloc(256 * MIB), 3 * MIB); }

OUTLINED void reserve_addresses(void) {
    vast = mmap(NULL, 1L << 44, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    for (int i = 0; i < 4; i++) {
        mprotect(vast + ((long)i << 40), MIB, PROT_READ | PROT_WRITE);
        filled(vast + ((long)i << 40), MIB);
    }
}

static char *of_file(int file, size_t size, int flags) {
    if (ftruncate(file, size)) abort();
    return mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);
}

OUTLINED void kinds(void) {
    grow_index(), reserve(), reserve_addresses();
    region = calloc(1, sizeof *region);
    for (int i = 0; i < 6; i++) add_chunk();
    filled(zeros, sizeof zeros);
    filled(MAPPED(5 * MIB, MAP_SHARED), 5 * MIB);
    filled(of_file(memfd_create("frames", 0), 7 * MIB, MAP_SHARED), 7 * MIB);
    from_kernel = filled((void *)syscall(SYS_mmap, NULL, 9 * MIB, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 9 * MIB);
    // The test's own folder may be in memory, and this file is not.
    volatile char *library = mmap(NULL, MIB / 2, PROT_READ, MAP_PRIVATE, open("/bin/bash", O_RDONLY), 0);
    for (long at = 0; at < MIB / 2; at += 4096) library[at];
}

// ---- Stacks

OUTLINED void *use_stack(void *stays) {
    char buffer[256 << 10];
    filled(buffer, sizeof buffer);
    pthread_barrier_wait(&both);
    while (stays) pause();
    return NULL;
}

static pthread_t started(void *stays) {
    pthread_t thread;
    pthread_create(&thread, NULL, use_stack, stays);
    pthread_barrier_wait(&both);
    return thread;
}

OUTLINED void forgets(void) { for (int i = 0; i < 30; i++) started(NULL); }
OUTLINED void keeps(void) { for (int i = 0; i < 4; i++) started(&both); }
OUTLINED void joins(void) { for (int i = 0; i < 5; i++) pthread_join(started(NULL), NULL); }
OUTLINED void detaches(void) { for (int i = 0; i < 5; i++) pthread_detach(started(NULL)); }

static int threads_alive(void) {
    char text[4096] = "";
    int file = open("/proc/self/status", O_RDONLY);
    if (read(file, text, sizeof text - 1) < 0) abort();
    close(file);
    return atoi(strstr(text, "Threads:") + 8);
}

OUTLINED void stacks(void) {
    pthread_barrier_init(&both, NULL, 2);
    joins(), forgets(), keeps(), detaches();
    while (threads_alive() > 5) usleep(1000);
}

// ---- Our table

void **small_blocks;

static void fill_small(long count, long spread) {
    small_blocks = MAPPED(count * sizeof *small_blocks, MAP_PRIVATE);
    for (long i = 0; i < count; i++) small_blocks[i] = MADE(24 + i * 7 % spread);
}

OUTLINED void ordinary_heap(void) { fill_small(500000, 200); }

OUTLINED void emptied_heap(void) {
    fill_small(500000, 200);
    small_blocks[0] = (free(small_blocks[0]), MADE(100000));
    for (long i = 1; i < 500000; i++) free(small_blocks[1 + i * 7919 % 499999]);
}

// One thread's heap swings, so that the table is swept, while the others' blocks come and go among its own.
volatile int has_swung;
void *kept_beside[3][4096];

OUTLINED void *keep_one(long size) { return MADE(size); }

OUTLINED void *swing_or_churn(void *thread) {
    for (int round = 0; !thread && round < 12; round++) {
        static void *all[12000];
        for (int i = 0; i < 12000; i++) all[i] = MADE(3000);
        for (int i = 0; i < 12000; i++) free(all[i]);
    }
    has_swung |= !thread;
    for (long turn = 0; thread && (turn < 4096 || !has_swung); turn++) {
        void **slot = &kept_beside[(long)thread][turn % 4096];
        free(*slot);
        *slot = keep_one(turn % 2 ? 40 : 3000);
    }
    return NULL;
}

OUTLINED void swings(void) {
    mallopt(M_ARENA_MAX, 1);
    on_threads(3, swing_or_churn);
}

// ---- Peaks

void *volatile config, *volatile frame, *volatile rows[3000];

OUTLINED void load_config(void) { config = MADE(MIB); }
OUTLINED void decode(void) { frame = malloc(64 * MIB), free(frame); }
OUTLINED void parse(int count, int size) { for (int i = 0; i < count; i++) rows[i] = malloc(size); }
OUTLINED void forget(int count) { for (int i = 0; i < count; i++) free(rows[i]); }
OUTLINED void render(int size) { frame = malloc(size), free(frame); }

OUTLINED void short_peak(void) { load_config(), decode(), parse(3000, 100); }
// As when a hash table grows, only the argument of `free` still has the old block.
OUTLINED void *exchange(void *new) { return __atomic_exchange_n(&frame, new, __ATOMIC_RELAXED); }
OUTLINED void start_table(void) { frame = malloc(16 * MIB); }
OUTLINED void wipe_stack(void) { for (volatile char area[32768], *at = area; at < area + sizeof area;) *at++ = 0; }
OUTLINED void regrow(void) { start_table(), wipe_stack(), free(exchange(malloc(32 * MIB))), load_config(); }
// An interpreter's stack grows downwards, and it keeps only the end.
char *stack_end;
unsigned long hidden_end;
OUTLINED void make_stacks(void) {
    stack_end = (char *)malloc(4000) + 4000, hidden_end = (unsigned long)malloc(6000) + 6000;
}
OUTLINED void ends(void) { make_stacks(), wipe_stack(); }
OUTLINED void tiny_peak(void) { parse(100, 200), render(9000), forget(100), render(20000); }
OUTLINED void *parse_elsewhere(void *unused) { return parse(3000, 10000), render(10 * MIB), unused; }
OUTLINED void peak_on_a_thread(void) { on_threads(1, parse_elsewhere), forget(3000), load_config(); }

// ---- Lifetimes

OUTLINED void at_once(void) { for (int i = 0; i < 5000; i++) frame = malloc(10 + i % 90), free(frame); }
OUTLINED void overlapping(void) { for (int i = 0; i < 5000; i++) config = frame, frame = malloc(300), free(i ? config : NULL); }
OUTLINED void a_while(void) { parse(3000, 100), usleep(150000), forget(3000); }

OUTLINED void growing(void) {
    long copied = 0;
    void *block = NULL;
    for (long size = 1000; size <= 100000; size += 1000) {
        unsigned long before = (unsigned long)block;
        block = realloc(block, size);
        copied += before && before != (unsigned long)block ? size - 1000 : 0;
        rows[size / 1000] = malloc(2000);
    }
    printf("copied\t%ld\n", copied);
    frame = block;
}

OUTLINED void remapped(void) {
    config = MADE(40 * MIB);
    for (int size = 50; size < 200; size += 50) config = realloc(config, size * MIB);
}

OUTLINED void lifetimes(void) { at_once(), overlapping(), a_while(), growing(), remapped(); }

void *old_blocks[500], *new_blocks[500];

OUTLINED void make_into(void **all) { for (int i = 0; i < 500; i++) all[i] = malloc(2000); }
OUTLINED void ages(void) { make_into(old_blocks), usleep(400000), make_into(new_blocks); }

// ----

static void print_rss(void) {
    char line[256];
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, "Rss:", 4)) printf("rss\t%ld\n", atol(line + 4) << 10);
    fclose(file);
}

int main(int count, char **arguments) {
#define SCENARIO(name) if (count > 1 && !strcmp(arguments[1], #name)) return name(), count > 2 ? print_rss() : (void)0, 0;
    SCENARIO(free_space) SCENARIO(kinds) SCENARIO(stacks) SCENARIO(ordinary_heap) SCENARIO(emptied_heap) SCENARIO(swings)
    SCENARIO(short_peak) SCENARIO(tiny_peak) SCENARIO(peak_on_a_thread) SCENARIO(lifetimes) SCENARIO(ages) SCENARIO(at_once)
    SCENARIO(regrow) SCENARIO(ends)
    return 99;
}
