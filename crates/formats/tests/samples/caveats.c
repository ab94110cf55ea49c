// The program of first-release-caveats.costscope and version-1-caveats.costscope:
//   cc -g caveats.c -o sample && cc -static caveats.c -o static
//   costscope run --heap --exclude nothing --linger 0 ./sample
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc > 1) return 0;
    if (system("./static child")) return 1;
    if (fork() == 0) sleep(1);
    for (volatile long turn = 0; turn < 100000000; turn++) {}
    return 0;
}
