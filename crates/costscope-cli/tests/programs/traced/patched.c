// Built without hooks, and with optimisation: functions end in every way that a compiler has.
#include "../common.h"
#include <execinfo.h>
#include <poll.h>
#include <setjmp.h>
#include <sys/socket.h>

FN void jumps_on(void) { sink++, leaf(); }
FN void jumps_twice(void) { sink++, jumps_on(); }
FN void backoff(void) { usleep(50000); }
FN void asks(void) { getppid(); }
FN int tiny(int x) { return x + 1; }
FN void tails(void) { TIMES(2) jumps_twice(), sink = tiny(1), asks(), after(); }

static void (*volatile pointer)(void) = asks;
FN void unseen(void) { pointer(), after(), sink++; }

FN long pong(long left);
FN long ping(long left) { return left ? pong(left - 1) : 0; }
FN long pong(long left) { return left ? ping(left - 1) : 1; }
FN void endless(void) { sink = ping(100000); }

FN int choose(int which) {
    switch (which) {
    case 0: return sink;
    case 1: leaf(); return 7;
    case 2: after(); /* falls through */
    case 3: return sink * 3;
    case 4: return tiny(which);
    case 5: return 0;
    default: return -1;
    }
}
FN void table(void) {
    long sum = 0;
    TIMES(7) sum += choose(turn);
    printf("%ld\n", sum);
    sink++;
}

static jmp_buf back;
FN void thrower(void) { longjmp(back, 1); }
FN void middle(void) { thrower(), sink++; }
FN void jumps(void) {
    if (!setjmp(back)) middle();
    after(), sink++;
}

FN void looks(void) {
    void *frames[16];
    int count = backtrace(frames, 16);
    TIMES(3) printf("%d %ld\n", count, (char *)frames[turn] - (char *)looks);
    printf("%ld\n", (char *)__builtin_return_address(0) - (char *)looks);
    sink++;
}
FN void backtraces(void) { looks(), sink++; }

static volatile int signals;
FN void handler(int number) { after(), signals++; }
FN void interrupted(void) {
    signal(SIGALRM, handler);
    ualarm(50000, 50000);
    TIMES(2) pause();
    ualarm(0, 0);
}
FN void storm(void) {
    signal(SIGALRM, handler);
    ualarm(50, 50);
    TIMES(2000000) jumps_on();
    ualarm(0, 0);
    dprintf(2, "signals %d\n", signals);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int ends[2];
FN void *serve(void *unused) {
    pthread_mutex_lock(&mutex);
    CHECK(write(ends[1], "x", 1) == 1);
    usleep(200000), pthread_mutex_unlock(&mutex);
    usleep(100000), CHECK(write(ends[1], "x", 1) == 1);
    return NULL;
}
FN void lookup(void) { pthread_mutex_lock(&mutex), sink++; }
FN void query(void) { sink = poll(&(struct pollfd){ends[0], POLLIN}, 1, -1); }
FN void copies(void) {
    static char block[1 << 22];
    TIMES(2) sink = read(ends[1], block, sizeof block);
}
FN void handle(void) { lookup(), query(), backoff(), sink++; }
FN void waits(void) {
    char byte;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    pthread_t thread = start_thread(serve, NULL);
    CHECK(read(ends[0], &byte, 1) == 1);
    handle();
    pthread_join(thread, NULL);
    ends[1] = open("/dev/zero", O_RDONLY);
    copies(), sink++;
}

int main(int argc, char **argv) {
    SCENARIO(tails);
    SCENARIO(unseen);
    SCENARIO(endless);
    SCENARIO(table);
    SCENARIO(jumps);
    SCENARIO(backtraces);
    SCENARIO(storm);
    SCENARIO(waits);
    SCENARIO(interrupted);
    return 1;
}
