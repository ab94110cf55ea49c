// Without padding, `next` is too short for a jump and `wait_for` loops back into its first bytes.
#include "common.h"

static volatile int count;

FN int next(int number) { return number + 1; }
FN void wait_for(void) {
    while ((count = next(count)) < 12) {}
}

int main(void) {
    TIMES(3) count = next(count);
    wait_for();
    printf("%d\n", count + 1000);
}
