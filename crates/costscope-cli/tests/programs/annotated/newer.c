// As built with a header from the future.
#include <stdint.h>
#include <stdio.h>

__attribute__((used, section("costscope_sockets"))) struct {
    char magic[8];
    uint64_t version;
    void *volatile table;
} plug = {"cscope:1", 999, NULL};

int main(void) { puts(plug.table ? "plugged in" : "left alone"); }
