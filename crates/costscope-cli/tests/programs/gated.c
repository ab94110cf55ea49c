// Does as much work as its second argument says, in the way that its first one names.
#include "common.h"

static int rounds;

FN static void work(void) {
    void *volatile block = malloc(100);
    free(block);
}

static void *plain_thread(void *unused) {
    TIMES(rounds) work();
    return unused;
}

static void plain(void) { plain_thread(NULL); }

// Each thread takes more of the memory that is shared with the recorder.
static void threads(void) {
    TIMES(1000) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, plain_thread, NULL) && !pthread_join(thread, NULL));
    }
}

// The child works only once the recording is over, which the file `over` tells it.
static void late(void) {
    if (fork()) return;
    close(1), close(2);
    for (int waits = 0; waits < 6000 && access("over", F_OK) && !access("app", F_OK); waits++) usleep(10000);
    plain();
    _exit(0);
}

int main(int argc, char **argv) {
    rounds = atoi(argv[2]);
    SCENARIO(plain);
    SCENARIO(threads);
    SCENARIO(late);
    return 1;
}
