typedef struct entry entry;
typedef struct {
    entry **entries;
    long count;
} table;

table *new_table(int capacity);
void add_to_table(table *table, void *value);
