// Spends a second of CPU time in brief calls, whose frames have pages that are never touched.

#include <time.h>

#define KEEP __attribute__((noinline, used))

KEEP void spin(void) {
    for (volatile int i = 0; i < 50000; i++) {}
}

KEEP void send_reply(void) {
    volatile char pieces[32768];
    pieces[0] = 1, spin(), pieces[0]++;
}

int main(void) {
    while (clock() < CLOCKS_PER_SEC) send_reply();
    return 0;
}
