// Two threads that only allocate and free.

#include <pthread.h>
#include <stdlib.h>

enum { ROUNDS = 10 * 1000 * 1000, KEPT = 1024 };

static void *churn(void *seed) {
    void *kept[KEPT] = {0};
    unsigned long state = (unsigned long)seed;
    for (int round = 0; round < ROUNDS; round++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        void **slot = &kept[state >> 54];
        free(*slot);
        *slot = malloc(16 + (state >> 32) % 496);
    }
    for (int slot = 0; slot < KEPT; slot++) free(kept[slot]);
    return NULL;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, NULL, churn, (void *)1);
    churn((void *)2);
    return pthread_join(other, NULL);
}
