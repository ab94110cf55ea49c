// Sleeps in two functions. The argument is the milliseconds of the second.

#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) void retry(void) { usleep(200000); }

__attribute__((noinline)) void back_off(int ms) { usleep(1000 * ms); }

int main(int count, char **arguments) {
    retry();
    back_off(atoi(arguments[count - 1]));
    for (volatile long turn = 0; turn < 50000000; turn++) {}
}
