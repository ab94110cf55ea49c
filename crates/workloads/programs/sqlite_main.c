// An order book in memory: inserts, indexes, joins, sorts and updates. The argument is the number of orders.
#include "sqlite3.h"
#include <stdio.h>
#include <stdlib.h>

static const char SCRIPT[] =
    "create table customers(id integer primary key, name text, region integer);"
    "create table orders(id integer primary key, customer integer, cents integer, note text);"
    "with recursive n(i) as (select 1 union all select i + 1 from n limit 5000)"
    "  insert into customers select i, printf('customer %%d', i), i %% 37 from n;"
    "with recursive n(i) as (select 1 union all select i + 1 from n limit %d)"
    "  insert into orders select i, i * 7919 %% 5000 + 1, i * 104729 %% 100000, printf('note %%x', i * 31) from n;"
    "create index by_customer on orders(customer, cents);"
    "select region, sum(cents) from orders join customers on customer = customers.id"
    "  group by region order by 2 desc limit 3;"
    "select count(*) from orders where note like '%%a_c%%';"
    "update orders set cents = cents + 1 where customer %% 5 = 0;"
    "select id from orders order by note desc, cents limit 3 offset 1000;"
    "delete from orders where cents %% 3 = 0;"
    "select count(distinct cents) from orders;";

static int print_row(void *unused, int count, char **values, char **names) {
    for (int column = 0; column < count; column++) printf("%s%c", values[column], column + 1 < count ? ' ' : '\n');
    return 0;
}

int main(int argc, char **argv) {
    sqlite3 *database;
    char *script = sqlite3_mprintf(SCRIPT, argc > 1 ? atoi(argv[1]) : 100000);
    if (sqlite3_open(":memory:", &database) || sqlite3_exec(database, script, print_row, NULL, NULL)) {
        fprintf(stderr, "%s\n", sqlite3_errmsg(database));
        return 1;
    }
    sqlite3_free(script);
    return sqlite3_close(database);
}
