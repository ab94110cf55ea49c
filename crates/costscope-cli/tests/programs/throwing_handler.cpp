// Turns faults into exceptions. Build with -fnon-call-exceptions.
#include <csignal>
#include <cstdio>

struct Fault {};
struct Counted {
    int &count;
    ~Counted() { count++; }
};

static int load(int *from) { return *from * 3 + from[1]; }
static int (*volatile loader)(int *) = load;

int main() {
    struct sigaction action = {};
    action.sa_handler = [](int) { throw Fault(); };
    action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    int good[2] = {}, caught = 0, destroyed = 0;
    for (int turn = 0; turn < 100000; turn++) try {
            Counted counted{destroyed};
            loader(turn % 1000 ? good : nullptr);
        } catch (Fault) {
            caught++;
        }
    std::printf("%d caught, %d destroyed\n", caught, destroyed);
}
