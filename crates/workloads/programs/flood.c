// Waits for a line, makes as many calls as its argument says, and waits for the end of its input.
#include <stdio.h>
#include <stdlib.h>

static void leaf(void) {}

int main(int count, char **arguments) {
    long calls = strtol(arguments[1], NULL, 10);
    setbuf(stdout, NULL);
    puts("ready");
    getc(stdin);
    while (calls--) leaf();
    puts("done");
    while (getc(stdin) != EOF) {}
}
