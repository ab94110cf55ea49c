// Only this file knows what an entry is.

#include "table.h"
#include <stdlib.h>

struct entry {
    void *value;
    entry *next;
};

table *new_table(int capacity) {
    table *table = malloc(sizeof *table);
    table->entries = calloc(capacity, sizeof *table->entries);
    table->count = 0;
    return table;
}

void add_to_table(table *table, void *value) {
    entry *entry = calloc(1, sizeof *entry);
    entry->value = value;
    table->entries[table->count++] = entry;
}
