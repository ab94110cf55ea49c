// A heap that is known at each of three censuses. Each phase waits for a line of input.
#include "common.h"

struct page { char text[10000]; };
struct entry { struct entry *next; struct page *body; };
struct job { char input[50000]; };
struct settings { char text[30000]; };

struct entry *cache;
struct job *queue[20];
struct settings *settings;

FN struct page *read_page(void) { return calloc(1, sizeof(struct page)); }
FN void remember(void) {
    struct entry *entry = malloc(sizeof *entry);
    *entry = (struct entry){cache, read_page()}, cache = entry;
}
FN void enqueue(int at) { queue[at] = calloc(1, sizeof(struct job)); }
FN void configure(void) { settings = calloc(1, sizeof *settings); }
FN void forget(void) { kept = calloc(1, 7000), kept = NULL; }

// Leaves no stale pointer below the caller's frame.
FN void wipe_stack(void) {
    volatile char room[1 << 14];
    TIMES(sizeof room) room[turn] = 0;
}
// Without stdio, which has buffers in the heap.
FN void pause_for_census(void) {
    char line;
    CHECK(write(1, "ready\n", 6) == 6 && read(0, &line, 1) == 1);
}

int main(void) {
    configure();
    TIMES(10) remember();
    wipe_stack(), pause_for_census();

    TIMES(10) remember();
    TIMES(20) enqueue(turn);
    wipe_stack(), pause_for_census();

    TIMES(20) free(queue[turn]), queue[turn] = NULL;
    TIMES(20) remember();
    forget(), wipe_stack();
    exit(0);
}
