// Two threads that each sort numbers, and then look them up. Nearly all of the time is in tiny calls.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define NUMBERS 100000

static unsigned next_random(unsigned *state) { return *state = *state * 1664525 + 1013904223; }
static int is_before(unsigned a, unsigned b) { return a < b; }

static void swap(unsigned *a, unsigned *b) {
    unsigned first = *a;
    *a = *b, *b = first;
}

static int partition(unsigned *numbers, int len) {
    int smaller = 0;
    for (int at = 0; at < len - 1; at++)
        if (is_before(numbers[at], numbers[len - 1])) swap(&numbers[at], &numbers[smaller++]);
    swap(&numbers[smaller], &numbers[len - 1]);
    return smaller;
}

static void sort(unsigned *numbers, int len) {
    if (len < 2) return;
    int pivot = partition(numbers, len);
    sort(numbers, pivot);
    sort(numbers + pivot + 1, len - pivot - 1);
}

static int rank(const unsigned *numbers, int len, unsigned wanted) {
    if (len == 0) return 0;
    int half = len / 2;
    if (!is_before(numbers[half], wanted)) return rank(numbers, half, wanted);
    return half + 1 + rank(numbers + half + 1, len - half - 1, wanted);
}

static void *work(void *seed) {
    unsigned *numbers = malloc(NUMBERS * sizeof *numbers), state = (size_t)seed;
    for (int at = 0; at < NUMBERS; at++) numbers[at] = next_random(&state);
    sort(numbers, NUMBERS);
    size_t ranks = 0;
    for (int turn = 0; turn < NUMBERS * 2 / 3; turn++) ranks += rank(numbers, NUMBERS, next_random(&state));
    free(numbers);
    return (void *)ranks;
}

int main(void) {
    pthread_t other;
    if (pthread_create(&other, NULL, work, (void *)1)) return 1;
    void *ours = work((void *)2), *theirs;
    pthread_join(other, &theirs);
    printf("%zu %zu\n", (size_t)ours, (size_t)theirs);
}
