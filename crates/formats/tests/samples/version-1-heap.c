// Recorded with `--retainers -i 0.05`.

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

struct entry {
    struct entry *next;
    char *body;
} *cache, *newest;
struct guarded {
    pthread_mutex_t lock;
    char *body;
} *guarded;

__attribute__((noinline)) char *parse(void) { return calloc(1, 1000); }

int main(void) {
    for (int count = 0; count < 20; count++, usleep(10000)) {
        newest = malloc(sizeof *newest);
        *newest = (struct entry){cache, parse()};
        cache = newest;
    }
    guarded = calloc(1, sizeof *guarded);
    guarded->body = parse();
    for (int count = 0; count < 3; count++) parse();
    return 0;
}
