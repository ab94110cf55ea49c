// Ways in which C programs hold their blocks. The argument names a scenario, which leaves its blocks live.

#include "table.h"
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define OUTLINED __attribute__((noinline))

// ---- Types from allocation sites

struct header {
    long len, capacity;
} *volatile unused_header;
void *names[100];

OUTLINED static void *header_or_text(int is_header) {
    if (is_header) {
        struct header *header = malloc(sizeof *header);
        header->len = is_header;
        unused_header = header;
        return header;
    }
    return strcpy(malloc(16), "fifteen letters");
}

static volatile int never;

OUTLINED void text_beside_a_record(void) {
    for (int i = 0; i < 100; i++) names[i] = header_or_text(never);
}

OUTLINED static void *with_size(size_t size) {
    long *block = calloc(1, size + sizeof *block);
    *block = size;
    return block + 1;
}

struct page {
    char *data;
    long number;
};
struct database {
    struct page *pages[100];
    void *spare;
} *database;

// Its two blocks have the same size, and only one is a page.
OUTLINED static struct page *new_page(void) {
    struct page *page = with_size(sizeof *page);
    page->data = with_size(sizeof *page);
    return page;
}

OUTLINED void size_headers(void) {
    database = with_size(sizeof *database);
    for (int i = 0; i < 100; i++) database->pages[i] = new_page();
    database->spare = new_page();
}

// ---- Links inside blocks

struct link {
    struct link *next, *prev;
} jobs = {&jobs, &jobs};
struct job {
    char *body;
    struct link link;
    long padding[5];
};

OUTLINED static void add_job(void) {
    struct job *job = calloc(1, sizeof *job);
    job->body = calloc(1, 1000);
    job->link = (struct link){&jobs, jobs.prev};
    jobs.prev = jobs.prev->next = &job->link;
}

struct branch {
    struct branch *parent, *left, *right;
} *tree;
struct timer {
    char *name;
    struct branch branch;
};

OUTLINED static struct branch *grow(struct branch *parent, int depth) {
    if (depth == 0) return NULL;
    struct timer *timer = calloc(1, sizeof *timer);
    timer->name = calloc(1, 100);
    timer->branch = (struct branch){parent, grow(&timer->branch, depth - 1), grow(&timer->branch, depth - 1)};
    return &timer->branch;
}

OUTLINED void intrusive(void) {
    for (int i = 0; i < 100; i++) add_job();
    tree = grow(NULL, 5);
}

struct item {
    struct item *prev, *next;
};
struct {
    struct item *tail, *head;
} queue;

OUTLINED void both_ends(void) {
    queue.head = queue.tail = calloc(1, sizeof *queue.head);
    for (int i = 1; i < 100; i++) {
        struct item *item = calloc(1, sizeof *item);
        item->prev = queue.tail;
        queue.tail = queue.tail->next = item;
    }
}

struct item *tail, *head;

OUTLINED void ends_in_statics(void) {
    both_ends();
    tail = queue.tail, head = queue.head;
    queue.head = queue.tail = NULL;
}

struct named { long id; char name[16]; };
struct { char *key; struct named *value; } pair;

OUTLINED void key_in_value(void) {
    pair.value = calloc(1, sizeof *pair.value);
    pair.key = pair.value->name;
}

// ---- Types that another file defines

table *tables;

OUTLINED void opaque(void) {
    tables = new_table(10);
    for (int i = 0; i < 10; i++) {
        table *inner = new_table(10);
        add_to_table(tables, inner);
        for (int j = 0; j < 10; j++) add_to_table(inner, calloc(1, 1000));
    }
}

// ---- Arrays with counts

struct list {
    long references;
    char *items;
};
struct keys {
    long count;
    char indices[];
} *keys;
struct list *free_lists[8];
struct {
    struct list *stack[8];
    int count;
} pool;
struct {
    struct list **lists;
    size_t len, capacity;
} vector;
struct row {
    int len;
    struct list *cells[];
} *row;

OUTLINED static struct list *new_list(size_t size) {
    struct list *list = calloc(1, sizeof *list);
    list->items = calloc(1, size);
    return list;
}

OUTLINED static void keep_in_keys(struct list *list) {
    keys = calloc(1, 64);
    memcpy(keys->indices, &list, sizeof list);
}

OUTLINED void stale_slot(void) { keep_in_keys(free_lists[0] = new_list(5000)); }

OUTLINED void counted_slots(void) {
    pool.stack[pool.count++] = new_list(1000);
    keep_in_keys(pool.stack[1] = new_list(2000));
    vector.lists = calloc(vector.capacity = 4, sizeof *vector.lists);
    vector.lists[vector.len++] = new_list(3000);
    vector.lists[1] = new_list(4000);
    row = calloc(1, sizeof *row + 3 * sizeof *row->cells);
    row->len = 2;
    row->cells[0] = new_list(100), row->cells[1] = new_list(400), row->cells[2] = pool.stack[0];
}

// ---- Guesses beside certain holders

struct {
    struct list *list;
} owner;
union {
    long number;
    struct list *list;
} either;
char scratch[64];

OUTLINED void stale_copies(void) {
    owner.list = either.list = new_list(1000);
    memcpy(scratch, &owner.list->items, sizeof(char *));
}

struct client {
    struct list *shared;
} *client;
struct list *shared;

OUTLINED void borrowed_static(void) {
    shared = new_list(1000);
    client = malloc(sizeof *client);
    client->shared = shared;
}

// ---- Grades of leaks

struct packed {
    uint64_t count : 16, address : 48;
} packed;
uint64_t nan_boxed;
struct cookie {
    uint64_t next;
} *cookie;

OUTLINED void integers(void) {
    packed.address = (uintptr_t)malloc(1000), packed.count = 7;
    nan_boxed = (uintptr_t)malloc(2000) | 0xfffcull << 48;
    cookie = malloc(sizeof *cookie);
    cookie->next = (uintptr_t)malloc(3000) | 1;
}

OUTLINED void in_the_kernel(void) {
    int set = epoll_create1(0);
    for (int i = 0; i < 10; i++) {
        struct epoll_event event = {EPOLLIN, {.ptr = calloc(1, 1000)}};
        epoll_ctl(set, EPOLL_CTL_ADD, eventfd(0, 0), &event);
    }
}

OUTLINED static void lose(void) {
    void *volatile copies[64];
    void *block = malloc(7000);
    for (int i = 0; i < 64; i++) copies[i] = block;
}

OUTLINED static void idle(void) {
    char line[2048];
    line[0] = 0;
    __asm__ volatile("" : : "r"(line) : "memory");
    exit(line[0]);
}

OUTLINED void stale_stack(void) {
    lose();
    idle();
}

// The block's address is still in a register as the program exits.
OUTLINED void last_leak(void) { __asm__ volatile("" : : "S"(malloc(8000))); }

// ---- A container that only a description explains

struct ring {
    uintptr_t slots;
    unsigned head, tail, mask;
} ring;

OUTLINED void own_container(void) {
    struct list **slots = calloc(4, sizeof *slots);
    ring = (struct ring){(uintptr_t)slots | 1, 3, 5, 3};
    slots[3] = new_list(1000), slots[0] = new_list(2000), slots[1] = new_list(4000);
}

int main(int count, char **arguments) {
#define SCENARIO(name) if (count == 2 && !strcmp(arguments[1], #name)) return name(), 0;
    SCENARIO(text_beside_a_record) SCENARIO(size_headers) SCENARIO(intrusive) SCENARIO(both_ends) SCENARIO(opaque)
    SCENARIO(stale_slot) SCENARIO(counted_slots) SCENARIO(stale_copies) SCENARIO(borrowed_static) SCENARIO(integers)
    SCENARIO(in_the_kernel) SCENARIO(stale_stack) SCENARIO(last_leak) SCENARIO(own_container) SCENARIO(ends_in_statics)
    SCENARIO(key_in_value)
    return 99;
}
