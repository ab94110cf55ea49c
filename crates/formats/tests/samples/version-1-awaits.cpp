// version-1-awaits.costscope is `costscope inspect` of this, built with `c++ -std=c++20 -g`.
#include <coroutine>
#include <unistd.h>

struct Task {
    struct promise_type {
        Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<promise_type> handle;
};

Task serve() { co_await std::suspend_always{}; }

Task tasks[] = {serve(), serve(), serve()};

int main() { pause(); }
