// objects SHAPE COUNT: builds a heap of that many blocks, prints the seconds that it took, and exits.

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

struct Record {
    long id;
    std::unique_ptr<char[]> text;
};
struct Tree {
    std::unique_ptr<Tree> left, right;
    long value;
};
struct Link {
    Link *previous, *next;
    long value;
};

std::vector<std::unique_ptr<Record>> records;
std::unique_ptr<Tree> tree;
std::map<unsigned long, long> sorted;
std::unordered_map<unsigned long, long> hashed;
Link *head, *tail;

std::unique_ptr<Tree> grow(long count) {
    if (count == 0) return nullptr;
    return std::unique_ptr<Tree>(new Tree{grow(count / 2), grow((count - 1) / 2), count});
}

unsigned long scrambled(unsigned long key) {
    key *= 0x9e3779b97f4a7c15;
    return (key ^ key >> 29) * 0xbf58476d1ce4e5b9;
}

int main(int, char **arguments) {
    const std::string shape = arguments[1];
    const long count = atol(arguments[2]);
    const auto start = std::chrono::steady_clock::now();
    if (shape == "vector") {
        for (long id = 0; id < count / 2; id++) records.emplace_back(new Record{id, std::make_unique<char[]>(24)});
    } else if (shape == "tree") {
        tree = grow(count);
    } else if (shape == "map") {
        for (long id = 0; id < count; id++) sorted[scrambled(id)] = id;
    } else if (shape == "unordered_map") {
        for (long id = 0; id < count; id++) hashed[scrambled(id)] = id;
    } else if (shape == "kibibytes") {
        for (long id = 0; id < count; id++) records.emplace_back(new Record{id, std::make_unique<char[]>(1024)});
    } else {
        head = tail = new Link{};
        for (long id = 1; id < count; id++) tail = tail->next = new Link{tail, nullptr, id};
    }
    printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    fflush(stdout);
    _Exit(0);
}
