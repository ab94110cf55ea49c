// Programs that a recording could change, or lose part of.
#include "common.h"
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>

FN void *drips(void *socket) {
    TIMES(10) usleep(40000), CHECK(write((long)socket, "0123456789", 10) == 10);
    return NULL;
}
FN void low_water_mark(void) {
    char text[100];
    int ends[2], least = sizeof text;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVLOWAT, &least, sizeof least) == 0);
    pthread_t thread = start_thread(drips, (void *)(long)ends[1]);
    kept = malloc(1 << 20);
    CHECK(read(ends[0], text, sizeof text) == sizeof text);
    free(kept), pthread_join(thread, NULL);
}

INLINE double wall_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}
// The kernel hands back what is left of the timeout, so no wait has to end on time.
FN void *selects(void *pipe) {
    fd_set set;
    struct timeval left = {100};
    FD_ZERO(&set);
    FD_SET((long)pipe, &set);
    double start = wall_seconds();
    CHECK(select((long)pipe + 1, &set, NULL, NULL, &left) == 1);
    printf("%f\n", wall_seconds() - start + left.tv_sec + left.tv_usec / 1e6 - 100);
    return NULL;
}
FN void timeout_runs_on(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    memset(kept = malloc(200 << 20), 1, 200 << 20);
    pthread_t thread = start_thread(selects, (void *)(long)ends[0]);
    sleep(2), close(ends[1]), pthread_join(thread, NULL);
}

FN void leaks(void) { kept = malloc(77), kept = NULL; }
FN void reaps_orphans(void) {
    int reaped = 0;
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    TIMES(4) if (!fork()) {
        usleep(50000);
        if (turn == 0) execlp("true", "true", NULL);
        if (turn == 1) raise(SIGKILL);
        if (turn == 2 && fork()) _exit(0);
        CHECK(waitpid(-1, NULL, __WALL) == -1), leaks(), exit(0);
    }
    while (waitpid(-1, NULL, __WALL) > 0) reaped++;
    CHECK(reaped == 5);
}

FN void holds(void **page) { *page = malloc(8); }
FN void many_mappings(void) {
    TIMES(150000) {
        void **page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (turn % 1000 == 0) holds(page);
        else if (turn % 7 == 0) munmap(page, 4096);
    }
}

FN void read_directly(void) { sink = sink + 11; }
FN void read_in_a_loop(void) { sink = sink + 12; }
FN void copied(void) { sink = sink + 13; }
FN void reads_its_code(void) {
    unsigned char copy[8];
    unsigned sum = *(volatile unsigned char *)read_directly;
    TIMES(8) sum = 31 * sum + ((volatile unsigned char *)read_in_a_loop)[turn];
    memcpy(copy, copied, sizeof copy);
    printf("%u %u\n", sum, *copy);
    read_directly(), read_in_a_loop(), copied(), leaf(), sink++;
}

// Such a task has no timer, and makes no call that the runtime hears of.
FN int burns(void *unused) {
    FOR_CPU_SECONDS(0.6) {}
    return syscall(SYS_exit, 0);
}
FN void raw_task(void) {
    static char stack[1 << 16];
    pid_t child = clone(burns, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
    reap(child);
}

FN void idle(void) { kept = malloc(100), sleep(2); }
FN void crash(void) { raise(SIGSEGV), sink++; }

int main(int argc, char **argv) {
    SCENARIO(low_water_mark);
    SCENARIO(timeout_runs_on);
    SCENARIO(reaps_orphans);
    SCENARIO(many_mappings);
    SCENARIO(reads_its_code);
    SCENARIO(raw_task);
    SCENARIO(idle);
    SCENARIO(crash);
    return 2;
}
