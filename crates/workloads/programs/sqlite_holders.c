// SQLite, caught with known data in it: a table and its index in memory, and a sort that is under way.
// It prints the bytes of its pages, and leaks one statement's text.
#include "sqlite3.h"
#include <stdio.h>
#include <stdlib.h>

static const char FILL[] =
    "pragma temp_store = memory;"
    "create table orders(id integer primary key, customer integer, note text);"
    "with recursive n(i) as (select 1 union all select i + 1 from n limit 200000)"
    "  insert into orders select i, i * 7919 % 5000, printf('note %040d', i * 31) from n;"
    "create index by_customer on orders(customer);";

static sqlite3_stmt *first_row(sqlite3 *database, const char *query) {
    sqlite3_stmt *statement;
    if (sqlite3_prepare_v2(database, query, -1, &statement, NULL) || sqlite3_step(statement) != SQLITE_ROW) exit(1);
    return statement;
}

__attribute__((noinline)) static void lose_text(void) {
    char *volatile text = sqlite3_mprintf("%5000d", 1);
    text = NULL;
}

sqlite3 *database;

int main(void) {
    if (sqlite3_open(":memory:", &database) || sqlite3_exec(database, FILL, NULL, NULL, NULL)) return 1;
    lose_text();
    sqlite3_stmt *size = first_row(database, "select page_count * page_size from pragma_page_count, pragma_page_size");
    printf("%lld\n", sqlite3_column_int64(size, 0));
    sqlite3_finalize(size);
    first_row(database, "select note from orders order by note desc");
    return 0;
}
