// Built with sibling calls on.
#include "common.h"

void library_work(void);
static void (*volatile target)(void) = leaf;

FN void second_hop(void) { sink++, leaf(); }
FN void first_hop(void) { sink++, second_hop(); }
FN void direct(void) { TIMES(5) first_hop(), leaf(), sink++; }

FN void through_pointer(void) { sink++, target(); }
FN void indirect(void) { TIMES(5) through_pointer(), sink++; }

FN void into_library(void) { sink++, library_work(); }
FN void cross_library(void) { TIMES(5) into_library(), sink++; }

FN void *wrapper(size_t size) { return sink++, malloc(size); }
FN void into_malloc(void) { TIMES(5) kept = wrapper(100); }

void odd(long);
FN void even(long left) { if (left) odd(left - 1); }
FN void odd(long left) { sink++, even(left - 1); }
FN void endless_chain(void) { even(4000000), after(), sink++; }

int main(int argc, char **argv) {
    SCENARIO(direct);
    SCENARIO(indirect);
    SCENARIO(cross_library);
    SCENARIO(into_malloc);
    SCENARIO(endless_chain);
    return 2;
}
