// Coroutines that stand still at known places. A comment at the end of a line names the place.
// Prints `ready`, and ends with its input.

#include <coroutine>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

struct Task {
    struct promise_type {
        std::coroutine_handle<> caller;
        Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<promise_type> handle;

    bool await_ready() { return false; }
    std::coroutine_handle<> await_suspend(std::coroutine_handle<> caller) {
        handle.promise().caller = caller;
        return handle;
    }
    void await_resume() {}
};

std::vector<std::coroutine_handle<>> waiting;
std::vector<Task> tasks;

struct Gate {
    bool await_ready() { return false; }
    void await_suspend(std::coroutine_handle<> waiter) { waiting.push_back(waiter); }
    void await_resume() {}
};

struct Timer : Gate {};

[[gnu::noinline]] Task query() {
    co_await Timer{}; // query
}

[[gnu::noinline]] Task handle(bool is_gated) { // handle
    std::string body(1000, 'x');
    if (is_gated) {
        co_await Gate{}; // gate
    }
    co_await query(); // call
    std::puts(body.c_str());
}

[[gnu::noinline]] Task quick() { // quick
    co_return;
}

[[gnu::noinline]] Task hog() { // hog
    std::puts("ready");
    std::fflush(stdout);
    while (std::getchar() != EOF) {}
    if (!tasks.empty()) std::exit(0);
    co_return;
}

void start(Task task) {
    tasks.push_back(task);
    task.handle.resume();
}

int main() {
    for (int i = 0; i < 50; i++) start(handle(i < 30));
    for (int i = 0; i < 4; i++) tasks.push_back(handle(false));
    for (int i = 0; i < 3; i++) start(quick());
    start(hog());
}
