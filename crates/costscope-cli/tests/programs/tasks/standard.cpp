#include "burn.h"
#include <future>
#include <mutex>
#include <thread>
#include <vector>

static std::mutex mutex;

FN void hot_mutex() {
    std::vector<std::thread> threads;
    unsigned count = std::thread::hardware_concurrency();
    TIMES((int)count) threads.emplace_back([count] {
        TIMES(640 / (int)count) {
            burn(0.8);
            std::lock_guard<std::mutex> guard(mutex);
            burn(0.2);
        }
    });
    for (auto &thread : threads) thread.join();
}

FN void futures() {
    std::promise<void> promise;
    auto later = std::async(std::launch::async, [&] { promise.get_future().wait(), burn(60); });
    burn(100), promise.set_value(), burn(40);
}

int main(int argc, char **argv) {
    SCENARIO(hot_mutex);
    SCENARIO(futures);
    return 99;
}
