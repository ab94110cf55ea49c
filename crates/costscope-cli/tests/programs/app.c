// A small program with a known profile. It is linked with library.c.
#include "common.h"

void library_work(void);

FN void token(void) { kept = malloc(10); }
FN void parse(void) { TIMES(30) token(); }
FN static void private_step(void) { kept = malloc(5000); }
FN void render(void) { private_step(), token(), library_work(); }
FN void never_called(void) { sink = 9; }

int main(int argc, char **argv) {
    TIMES(4) parse();
    TIMES(2) render();
    if (argc > 1) spin();
    puts("done");
    return 0;
}
