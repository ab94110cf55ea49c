// busy_server: threads allocate, throw, take signals and come and go, and check their own results, until input ends.
// Each line of input has the first thread do a known amount of work, from deep in a stack.

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <sys/prctl.h>
#include <sys/time.h>
#include <thread>
#include <vector>

#define KEEP extern "C" __attribute__((noinline, used))

struct Entry { char bytes[1000]; };
std::vector<Entry *> kept;
static std::atomic<bool> has_ended;

KEEP long step(long value) { asm volatile("" : "+r"(value)); return value + 1; }
KEEP void on_alarm(int) { step(0); }
KEEP void keep() { kept.push_back(new Entry()); }

KEEP void churn() {
    std::map<long, std::string> names;
    for (long i = 0; i < 200; i = step(i)) names[i] = std::string(40, 'a');
    try {
        names.at(-1);
    } catch (const std::out_of_range &) {
        if (names.size() == 200) return;
    }
    abort();
}

KEEP void overreach() {
    try {
        kept.push_back(new Entry[1ul << 50]);
    } catch (const std::bad_alloc &) {
        return;
    }
    abort();
}

KEEP void request() {
    overreach();
    for (long i = 0; i < 100000; i = step(i)) {}
    for (int i = 0; i < 50; i++) keep();
}

KEEP void serve(int depth) {
    if (depth) return serve(depth - 1);
    for (char line[80]; fgets(line, sizeof line, stdin); puts("done"), fflush(stdout)) request();
}

int main(int count, char **) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    static char own_stack[1 << 16];
    stack_t stack = {own_stack, 0, sizeof own_stack};
    struct sigaction action = {};
    action.sa_handler = on_alarm, action.sa_flags = SA_RESTART;
    sigaltstack(&stack, nullptr), sigaction(SIGALRM, &action, nullptr);
    kept.reserve(1000), request();
    std::vector<std::thread> threads;
    if (count > 1) {
        struct itimerval often = {{0, 1000}, {0, 1000}};
        setitimer(ITIMER_REAL, &often, nullptr);
        threads.emplace_back([] { while (!has_ended) churn(); });
        threads.emplace_back([] { while (!has_ended) std::thread(churn).join(); });
    }
    puts("ready"), fflush(stdout);
    serve(300);
    has_ended = true;
    for (auto &thread : threads) thread.join();
    sigaltstack(nullptr, &stack), sigaction(SIGALRM, nullptr, &action);
    return stack.ss_sp != own_stack || action.sa_handler != on_alarm;
}
