// cc -O1 -g -finstrument-functions version-2.c -o sample
// costscope trace --call-sites -o version-2.costscope ./sample
#include <setjmp.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static jmp_buf back;

void leaf(void) {}
void jumps(void) { longjmp(back, 1); }
void naps(void) { usleep(1200 * 1000); }
void quits(void) { exit(3); }

int main(void) {
    if (!setjmp(back)) jumps();
    if (!fork()) {
        leaf();
        return 0;
    }
    wait(0);
    naps();
    for (int round = 0; round < 100; round++) leaf();
    quits();
}
