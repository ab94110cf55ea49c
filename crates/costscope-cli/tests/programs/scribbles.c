// `scribbles SEED`: does some work, and then writes over the memory that it shares with the recorder.
// The seed `zeros` or `ones` fills all of it.
#include "common.h"
#include "random.h"
#include <sys/syscall.h>

enum { MAX_RANGES = 256, ROUNDS = 4, STATUS = 7 };

static struct { volatile uint32_t *words; size_t len; } ranges[MAX_RANGES];
static size_t range_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t ready;

FN void *work(void *stays) {
    TIMES(300) pthread_mutex_lock(&lock), leaf(), kept = malloc(turn), pthread_mutex_unlock(&lock);
    if (stays) pthread_barrier_wait(&ready), pause();
    return NULL;
}

FN void find_ranges(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4096], mode[5];
    for (size_t start, end; range_count < MAX_RANGES && fgets(line, sizeof line, maps);)
        if (strstr(line, "costscope-arena") && sscanf(line, "%zx-%zx %4s", &start, &end, mode) && mode[1] == 'w')
            ranges[range_count].words = (uint32_t *)start, ranges[range_count++].len = (end - start) / 4;
    CHECK(range_count > 0);
}

// From here on nothing is called, as the runtime in this process may not survive.
#define RAW __attribute__((always_inline, no_instrument_function)) static inline

RAW void system_call(long number, long first, long second) {
    register long set_len __asm__("r10") = 8;
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(0), "r"(set_len) : "rcx", "r11", "memory");
}

RAW void scribble(uint64_t *random) {
    size_t range = next(random) % range_count, len = ranges[range].len;
    volatile uint32_t *words = ranges[range].words;
    // Heads, and words that are in use, matter most.
    size_t reach = 16ul << next(random) % 14, place = next(random) % (reach < len ? reach : len);
    if (next(random) % 2) TIMES(64) place += !words[place] && place + 1 < len;
    uint32_t any = next(random), old = words[place];
    uint32_t values[] = {0, ~0u, any, any % 16, any % 512 * 4096, old + 1, old - 1, old ^ 1u << any % 32};
    words[place] = values[next(random) % 8];
    if (next(random) % 4 == 0) words[place ^ 1] = words[place];
}

int main(int argc, char **argv) {
    uint64_t random = strtoull(argv[1], NULL, 10), all_signals = ~0ul;
    pthread_barrier_init(&ready, NULL, 2);
    start_thread(work, &ready), pthread_barrier_wait(&ready);
    pthread_join(start_thread(work, NULL), NULL), work(NULL);
    FOR_CPU_SECONDS(0.005);
    find_ranges();
    // In every other run, the recorder has read the blocks' heads by then.
    if (random % 2) usleep(60000);
    work(NULL);
    system_call(SYS_rt_sigprocmask, SIG_BLOCK, (long)&all_signals);
    for (size_t range = 0; range < range_count && argv[1][0] > '9'; range++)
        TIMES(ranges[range].len) ranges[range].words[turn] = argv[1][0] == 'z' ? 0 : ~0u;
    for (int round = 0; round < ROUNDS && argv[1][0] <= '9'; round++) {
        for (int left = 4 << next(&random) % 8; left > 0; left--) scribble(&random);
        system_call(SYS_nanosleep, (long)&(struct timespec){.tv_nsec = 15000000}, 0);
    }
    system_call(SYS_exit_group, STATUS, 0);
}
