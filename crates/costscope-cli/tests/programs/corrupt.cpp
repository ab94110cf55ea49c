// Typed containers whose bytes make no sense. Nothing uses them afterwards, or destroys them.
#include "common.h"
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <sys/mman.h>
#include <unordered_map>
#include <variant>
#include <vector>

struct Base { virtual ~Base() {} };
struct Derived : Base { std::string text = std::string(40, 'x'); };
struct Everything {
    std::vector<std::string> vector{3, std::string(50, 'x')};
    std::deque<std::string> deque{3, std::string(50, 'x')};
    std::list<std::string> list{3, std::string(50, 'x')};
    std::map<int, std::vector<int>> map{{1, {1}}, {2, {2}}, {3, {3}}};
    std::unordered_map<int, std::string> table{{1, "a"}, {2, "b"}};
    std::shared_ptr<Base> shared = std::make_shared<Derived>();
    std::unique_ptr<Base> unique = std::make_unique<Derived>();
    std::function<size_t()> function = [text = std::string(60, 'x')] { return text.size(); };
    std::optional<std::string> optional = std::string(70, 'x');
    std::variant<int, std::string, std::vector<int>> variant = std::string(80, 'x');
};
constexpr int COUNT = 300, WORDS = sizeof(Everything) / 8;
Everything *all[COUNT];

static unsigned long state = 88172645463325252;
INLINE unsigned long next() { return state ^= state << 13, state ^= state >> 7, state ^= state << 17; }
INLINE volatile unsigned long *words(void *block) { return (volatile unsigned long *)block; }
INLINE volatile unsigned long &any_word() { return words(all[next() % COUNT])[next() % WORDS]; }

FN void build() { TIMES(COUNT) all[turn] = new Everything; }

FN void random_bytes() {
    build();
    TIMES(COUNT * WORDS / 2) any_word() = next();
}
FN void huge_lengths() {
    const unsigned long sizes[] = {~0ul, 1ul << 63, ~0ul >> 1, 1ul << 32, 1ul << 46, -8ul, 1};
    build();
    TIMES(COUNT * WORDS / 4) {
        auto &word = any_word();
        word = sizes[next() % 7] + (turn % 2 ? word : 0);
    }
}
FN void crossed_pointers() {
    build();
    TIMES(COUNT * WORDS / 2) any_word() = turn % 2 ? any_word() : (unsigned long)&any_word();
}
FN void cycles() {
    build();
    TIMES(COUNT) {
        // A node's links lie just before its value.
        auto list = words(&all[turn]->list.back()) - 2, tree = words(&*all[turn]->map.begin()) - 4;
        auto bucket = words(&*all[turn]->table.begin()) - 1;
        list[0] = list[1] = (unsigned long)list, bucket[0] = (unsigned long)bucket;
        tree[1] = tree[2] = tree[3] = (unsigned long)tree;
    }
}

void **guarded;
FN void protected_pages() {
    build();
    guarded = (void **)aligned_alloc(4096, 3 * 4096);
    memset(guarded, 0, 3 * 4096);
    guarded[0] = calloc(1, 1111), guarded[1024] = calloc(1, 2222);
    CHECK(!mprotect(guarded + 512, 4096, PROT_NONE));
    auto &strings = all[0]->vector;
    strings.resize(100000);
    auto page = (unsigned long)&strings[50000] & -4096ul;
    CHECK(!mprotect((void *)page, 4096, PROT_NONE) && !munmap((void *)(page + 8192), 4096));
}

int main(int argc, char **argv) {
    SCENARIO(random_bytes);
    SCENARIO(huge_lengths);
    SCENARIO(crossed_pointers);
    SCENARIO(cycles);
    SCENARIO(protected_pages);
    return 2;
}
