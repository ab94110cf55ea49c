// traceable COMMAND...: runs a command that any process of its user may trace, whatever Yama's usual level says.

#include <sys/prctl.h>
#include <unistd.h>

int main(int count, char **arguments) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    return count < 2 || execvp(arguments[1], arguments + 1);
}
