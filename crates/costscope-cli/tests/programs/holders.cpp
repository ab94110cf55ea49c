// `make` allocates every payload, and only the holders differ. Each line of output has a holder and
// the KiB that it is to hold. Payloads that were let go of leave stale copies behind.

#include <any>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <forward_list>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <unistd.h>
#include <unordered_map>
#include <variant>
#include <vector>
#if __cpp_impl_coroutine
#include <coroutine>
#endif

#define OUTLINED __attribute__((noinline))

// With no destructor, so that erasing one leaks it and leaves its bytes as they were.
struct Payload {
    char *bytes;
};

OUTLINED Payload make(size_t kib) { return {static_cast<char *>(calloc(kib, 1024))}; }

void expect(const char *holder, int kib) { printf("%s\t%d\n", holder, kib); }

struct Shape {
    virtual ~Shape() = default;
};
struct Tagged {
    virtual ~Tagged() = default;
    long tag = 0;
};
template <typename T> struct Solid : Tagged, Shape {
    explicit Solid(Payload payload) : payloads{payload} { payloads.reserve(4); }
    std::vector<Payload> payloads;
};
struct Destructible {
    ~Destructible() { free(payload.bytes); }
    Payload payload;
};
struct Guarded {
    std::mutex lock;
    Payload payload;
};
struct Counter {
    std::atomic<int> count;
    Payload payload;
};
struct Ring {
    std::shared_ptr<Ring> next;
    Payload payload;
};
struct Owned {
    Payload payload;
};

std::vector<Payload> vector;
std::deque<Payload> deque;
std::list<Payload> list;
std::forward_list<Payload> forward_list;
std::map<std::string, Payload> map;
std::unordered_map<int, std::vector<Payload>> hashed;
std::optional<Payload> present, absent;
std::vector<std::variant<long, Payload, std::string>> variants;
std::unique_ptr<Shape> shape;
std::unique_ptr<Destructible[]> array;
std::any anything;
std::shared_ptr<Payload> first, second;
std::shared_ptr<Shape> shared_shape;
std::unique_ptr<Owned> owner;
Owned *observer;
std::weak_ptr<Payload> weak;
std::weak_ptr<Ring> watcher;
std::unique_ptr<Guarded> guarded;
std::shared_ptr<Counter> counter;
std::function<int()> callback, small_callback;
std::packaged_task<int()> task;
std::string text;
std::vector<char> pool(100);
std::string_view view;
thread_local std::vector<Payload> per_thread;

OUTLINED void containers() {
    for (int i = 0; i < 8; i++) vector.push_back(make(2));
    vector.resize(5);
    expect("static vector", 10);
    for (int i = 0; i < 200; i++) deque.push_back(make(1));
    for (int i = 0; i < 10; i++) deque.pop_front(), deque.pop_back();
    expect("static deque", 180);
    list = {make(5), make(6)};
    expect("static list", 11);
    forward_list = {make(5), make(7)};
    expect("static forward_list", 12);
    for (int i = 0; i < 13; i++) map[std::string(40, 'a' + i)] = make(1);
    expect("static map", 13);
    for (int i = 0; i < 140; i++) hashed[i % 70].push_back(make(1));
    expect("static hashed", 140);
    present = make(15);
    expect("static present", 15);
    absent = make(3);
    asm volatile("" ::: "memory");
    absent.reset();
    variants = {make(16), make(4), std::string(100, 'x')};
    variants[1] = reinterpret_cast<long>(std::get<Payload>(variants[1]).bytes);
    // An integer may be all that is left of a pointer.
    expect("static variants", 16 + 4);
    shape = std::make_unique<Solid<int>>(make(17));
    expect("static shape", 17);
    array.reset(new Destructible[2]{{make(8)}, {make(10)}});
    expect("static array", 18);
    anything = std::vector<Payload>{make(19)};
    expect("static anything", 19);
    per_thread.push_back(make(20));
    expect("thread-local per_thread", 20);
    new (pool.data() + 16) Payload(make(31));
    expect("static pool", 31);
    text.assign(5000, 'x');
    view = text;
}

OUTLINED void sharing() {
    weak = first = second = std::make_shared<Payload>(make(21));
    expect("static first, static second", 21);
    shared_shape.reset(new Solid<char>(make(22)));
    expect("static shared_shape", 22);
    owner.reset(observer = new Owned{make(23)});
    expect("static owner", 23);
}

OUTLINED void locks() {
    guarded.reset(new Guarded{{}, make(24)});
    expect("mutable Guarded from locks", 24);
    counter = std::make_shared<Counter>();
    counter->payload = make(25);
    expect("mutable Counter from locks", 25);
}

OUTLINED void subscribe() {
    callback = [captured = std::vector<Payload>{make(12)}] { return int(captured.size()); };
    small_callback = [captured = make(14)] { return int(*captured.bytes); };
    expect("thunk subscribe", 26);
}

OUTLINED void defer() {
    task = std::packaged_task<int()>([captured = make(27)] { return int(*captured.bytes); });
    expect("thunk defer", 27);
}

#if __cpp_impl_coroutine
struct Job {
    struct promise_type {
        Job get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
    std::coroutine_handle<> handle;
} job;

OUTLINED Job stuck() {
    Payload kept = make(28);
    expect("thunk stuck", 28);
    co_await std::suspend_always{};
    free(kept.bytes);
}
#endif

OUTLINED void cycle() {
    auto one = std::make_shared<Ring>(Ring{nullptr, make(100)});
    one->next = std::make_shared<Ring>(Ring{one, make(200)});
    watcher = one;
    // With what the containers let go of.
    expect("UNREACHABLE", 300 + 6 + 20 + 3);
}

// Leaves no stale pointer below the caller's frame.
OUTLINED void wipe_stack() {
    volatile char room[1 << 16];
    for (auto &byte : room) byte = 0;
}

std::atomic<bool> ready;

OUTLINED void worker() {
    std::vector<Payload> own{make(29)};
    ready = true;
    for (;;) {
        asm volatile("" : : "r"(&own) : "memory");
        pause();
    }
}

int main() {
    for (void (*volatile step)() : {containers, sharing, locks, subscribe, defer, cycle}) step();
#if __cpp_impl_coroutine
    job = stuck();
#endif
    wipe_stack();
    std::thread(worker).detach();
    while (!ready) usleep(1000);
    expect("stack worker (own)", 29);
    std::list<Payload> local{make(30)};
    expect("stack main (local)", 30);
    asm volatile("" : : "r"(&local) : "memory");
    fflush(stdout);
    exit(0);
}
