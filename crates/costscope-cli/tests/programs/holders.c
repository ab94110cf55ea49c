// `make` allocates every payload, and only the holders differ. Each line of output has a holder and
// the KiB that it is to hold.

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define OUTLINED __attribute__((noinline))

OUTLINED void *make(size_t kib) { return calloc(kib, 1024); }

static void expect(const char *holder, int kib) { printf("%s\t%d\n", holder, kib); }

struct node {
    struct node *previous, *next;
    void *payload;
};
struct link {
    struct link *next;
};
struct intrusive {
    char *payload;
    struct link link;
};
struct flexible {
    size_t len;
    void *items[];
};
struct guarded {
    pthread_mutex_t lock;
    void *payload;
};

struct node *list;
struct node **table;
struct link members;
struct flexible *flexible;
int *key;
void *opaque, *first, *second, *row[4];
char *inside;
uintptr_t tagged;
union {
    long number;
    double *numbers;
    struct node *node;
} either;
struct guarded *guarded;
__thread void *per_thread;

OUTLINED static struct node *push(struct node *next, size_t kib) {
    struct node *node = malloc(sizeof *node);
    *node = (struct node){NULL, next, make(kib)};
    if (next) next->previous = node;
    return node;
}

OUTLINED static void structures(void) {
    for (int i = 0; i < 100; i++) list = push(list, 1);
    expect("static list", 100);
    table = calloc(64, sizeof *table);
    for (int i = 0; i < 11; i++) table[i * 5 % 8] = push(table[i * 5 % 8], 1);
    expect("static table", 11);
    for (int i = 0; i < 3; i++) {
        struct intrusive *member = malloc(sizeof *member);
        *member = (struct intrusive){make(4), members};
        members.next = &member->link;
    }
    expect("static members", 12);
    flexible = calloc(1, sizeof *flexible + 3 * sizeof(void *));
    flexible->items[2] = make(13);
    expect("static flexible", 13);
    opaque = push(push(NULL, 7), 7);
    expect("static opaque", 14);
    struct keyed {
        int key;
        void *payload;
    } *keyed = malloc(sizeof *keyed);
    keyed->payload = make(25);
    key = &keyed->key;
    expect("static key", 25);
    row[3] = make(15);
    expect("static row", 15);
    inside = (char *)make(16) + 1000;
    expect("static inside", 16);
    tagged = (uintptr_t)make(17) | 1 | 0xabcdul << 48;
    expect("static tagged", 17);
    either.node = push(NULL, 18);
    expect("static either", 18);
    first = second = make(19);
    expect("static first, static second", 19);
    per_thread = make(20);
    expect("thread-local per_thread", 20);
}

OUTLINED static void locks(void) {
    guarded = calloc(1, sizeof *guarded);
    guarded->payload = make(21);
    expect("mutable guarded from locks", 21);
}

OUTLINED static void pool(void) {
    void **kept = mmap(NULL, 1 << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    kept[1 << 20] = make(22);
    expect("mapping pool", 22);
    kept[1 << 22] = make(5);
    munmap(kept + (1 << 22), 4096);
}

OUTLINED static void leaks(void) {
    struct node *volatile lost = push(push(NULL, 100), 200);
    lost = NULL;
    // The last block of all, which the allocator's own pointer to its free space overlaps.
    for (int i = 0; i < 200; i++) lost = push(lost, 0);
    lost->payload = make(1);
    lost = push(lost, 0);
    lost = NULL;
    expect("UNREACHABLE", 300 + 1 + 5);
}

// Leaves no stale pointer below the caller's frame.
OUTLINED static void wipe_stack(void) {
    volatile char room[1 << 16];
    for (size_t i = 0; i < sizeof room; i++) room[i] = 0;
}

static atomic_bool ready;

static void *worker(void *unused) {
    struct node *own = push(NULL, 23);
    ready = 1;
    for (;;) {
        pause();
        __asm__ volatile("" : : "r"(own) : "memory");
    }
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    while (!ready) usleep(1000);
    usleep(10000);
    expect("stack worker (own)", 23);
    void *volatile local = make(24);
    expect("stack main (local)", 24);
    structures();
    locks();
    pool();
    leaks();
    wipe_stack();
    fflush(stdout);
    exit(local == NULL);
}
