// A word index with phases, an arena, and work on other threads.
//
//     c++ -O2 -g -pthread -I crates/costscope/include crates/costscope/examples/index.cpp -o index
//     costscope run --heap --paused -o index.costscope -- ./index
//     costscope report index.costscope
//     costscope heap index.costscope
#include <costscope.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <future>
#include <memory>
#include <string>
#include <vector>

class Arena {
    static constexpr size_t CHUNK = 1 << 20;
    std::vector<std::unique_ptr<char[]>> chunks;
    size_t used = CHUNK;

  public:
    const char *keep(const std::string &word) {
        size_t bytes = word.size() + 1;
        if (used + bytes > CHUNK) {
            chunks.emplace_back(new char[CHUNK]);
            costscope_pool_added(chunks.back().get(), CHUNK);
            used = 0;
        }
        char *block = chunks.back().get() + used;
        used += (bytes + 7) / 8 * 8;
        costscope_block_allocated(block, bytes);
        return static_cast<char *>(std::memcpy(block, word.c_str(), bytes));
    }

    ~Arena() {
        for (auto &chunk : chunks) costscope_pool_cleared(chunk.get(), CHUNK);
    }
};

static bool comes_before(const char *a, const char *b) { return std::strcmp(a, b) < 0; }

int main() {
    std::vector<std::string> input;
    for (unsigned long n = 0; n < 1000000; n++) input.push_back(std::to_string(n * n % 999983));
    costscope_resume();

    Arena arena;
    std::vector<const char *> words;
    {
        COSTSCOPE_SCOPE("load");
        for (const auto &word : input) words.push_back(arena.keep(word));
    }
    costscope_mark("loaded");
    costscope_census();

    auto middle = words.begin() + static_cast<long>(words.size() / 2);
    {
        COSTSCOPE_SCOPE("sort");
        auto sort = costscope::defer([](auto from, auto to) { std::sort(from, to, comes_before); });
        auto first_half = std::async(std::launch::async, sort, words.begin(), middle);
        sort(middle, words.end());
    }
    COSTSCOPE_SCOPE("merge");
    std::inplace_merge(words.begin(), middle, words.end(), comes_before);
    std::printf("%s .. %s\n", words.front(), words.back());
}
