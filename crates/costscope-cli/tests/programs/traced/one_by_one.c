#include "traced.h"

FN void *work(void *unused) { return leaf(), NULL; }

int main(void) {
    TIMES(1000) pthread_join(start_thread(work, NULL), NULL);
    meet("ready");
}
