// cc -O1 -g version-1-resident.c -o sample && costscope run --retainers -i off -o version-1-resident.costscope ./sample

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct list {
    long *items;
    int len, cap;
} list;
char *region, *volatile passing;

int main(void) {
    for (int i = 0; i < 10; i++) free(passing = malloc(500000)), passing = NULL;
    region = memset(mmap(NULL, 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 65536);
    list = (struct list){memset(malloc(800), 1, 80), 10, 100};
}
