#include <costscope.h>
#include <pthread.h>
#include <stdlib.h>

static costscope_stack creator;
void *volatile kept;

static void *worker(void *nothing) {
    COSTSCOPE_UNDER(creator);
    kept = malloc(100);
    costscope_mark("größe");
    return nothing;
}

int main(void) {
    pthread_t thread;
    {
        COSTSCOPE_SCOPE("phase");
        creator = costscope_current();
    }
    pthread_create(&thread, NULL, worker, NULL);
    return pthread_join(thread, NULL);
}
