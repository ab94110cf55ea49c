// Starts and joins as many threads as the argument says, one after the other.
#include <pthread.h>
#include <stdlib.h>

static void *nothing(void *argument) { return argument; }

int main(int argc, char **argv) {
    for (int left = argc > 1 ? atoi(argv[1]) : 0; left > 0; left--) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, nothing, NULL) || pthread_join(thread, NULL)) return 1;
    }
}
