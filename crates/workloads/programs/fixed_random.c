// Preloaded, so that a Rust program's hash tables are seeded alike in every run.
#include <string.h>
#include <sys/types.h>

ssize_t getrandom(void *buffer, size_t len, unsigned flags) {
    memset(buffer, 7, len);
    return len;
}
