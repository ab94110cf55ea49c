// Leaks 1000 KiB and exits, while threads wait in accept and read. An argument first gives a timeout to the
// socket that is `read`, to an `other` one, or makes the process `undumpable`. Prints its descriptors.

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

static int ends[2], listener;
static void *volatile lost;
void *held;

static void *reading(void *unused) { return (void *)read(ends[0], &unused, 1); }
static void *accepting(void *unused) { return (void *)(long)accept(listener, NULL, NULL); }

__attribute__((noinline)) void leak(void) {
    for (int i = 0; i < 100; i++) lost = malloc(10240);
    lost = NULL, held = malloc(5000);
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    struct timeval timeout = {1000, 0};
    sa_family_t family = AF_UNIX;
    pthread_t thread;
    for (int fd = 3; fd < 100; fd++)
        if (fcntl(fd, F_GETFD) >= 0) printf("descriptor %d\n", fd);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (void *)&family, sizeof family) || listen(listener, 1)) return 1;
    if (!strcmp(mode, "read") || !strcmp(mode, "other")) setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (!strcmp(mode, "undumpable")) prctl(PR_SET_DUMPABLE, 0);
    if (strcmp(mode, "other")) pthread_create(&thread, NULL, reading, NULL);
    pthread_create(&thread, NULL, accepting, NULL);
    leak();
    usleep(300000);
}
