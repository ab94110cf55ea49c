// As holders.cpp, for Abseil, Boost, pmr and Protocol Buffers. What is erased leaks, and leaves its
// pointer behind.

#include "order.pb.h"
#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/container/inlined_vector.h>
#include <absl/container/node_hash_map.h>
#include <boost/container/small_vector.hpp>
#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <boost/multi_index/hashed_index.hpp>
#include <boost/multi_index/member.hpp>
#include <boost/multi_index/ordered_index.hpp>
#include <boost/multi_index/sequenced_index.hpp>
#include <boost/multi_index_container.hpp>
#include <boost/optional.hpp>
#include <cstdio>
#include <deque>
#include <list>
#include <map>
#include <memory_resource>
#include <unordered_map>
#include <vector>

#define OUTLINED __attribute__((noinline))

struct Payload {
    char *bytes;
};

OUTLINED Payload make(size_t kib) { return {static_cast<char *>(calloc(kib, 1024))}; }

void expect(const char *holder, int kib) { printf("%s\t%d\n", holder, kib); }

absl::flat_hash_map<int, Payload> flat;
absl::flat_hash_map<std::string, std::unique_ptr<Payload>> boxed;
absl::node_hash_map<int, Payload> nodes;
absl::flat_hash_map<int, Payload> single, emptied;
absl::flat_hash_map<std::string, Payload> single_long;
absl::node_hash_map<int, Payload> single_node;
absl::btree_map<int, Payload> btree;
absl::InlinedVector<Payload, 4> inlined, spilled;

OUTLINED void abseil() {
    for (int i = 0; i < 300; i++) {
        flat[i] = make(1), nodes[i] = make(1), btree[i * 7 % 300] = make(2);
        boxed[std::string(30, 'x') + std::to_string(i)] = std::make_unique<Payload>(make(3));
    }
    for (int i = 0; i < 10; i++) flat.erase(i), btree.erase(299 - i);
    expect("static flat", 290), expect("static nodes", 300), expect("static btree", 580), expect("static boxed", 900);
    single[1] = make(21), single_long["key"] = make(22), single_node[1] = make(23), emptied[1] = make(8);
    emptied.erase(1);
    expect("static single", 21), expect("static single_long", 22), expect("static single_node", 23);
    inlined = {make(5), make(6), make(1)};
    inlined.pop_back();
    for (int i = 0; i < 13; i++) spilled.push_back(make(1));
    spilled.pop_back();
    expect("static inlined", 11), expect("static spilled", 12);
}

namespace intrusive = boost::intrusive;
namespace indexed = boost::multi_index;

struct Job : intrusive::list_base_hook<> {
    explicit Job(Payload payload) : payload(payload) {}
    Payload payload;
};
struct Timer {
    bool operator<(const Timer &other) const { return due < other.due; }
    long due;
    Payload payload;
    intrusive::set_member_hook<> hook;
};
struct Row {
    int id, rank;
    Payload payload;
};

intrusive::list<Job> jobs;
intrusive::set<Timer, intrusive::member_hook<Timer, intrusive::set_member_hook<>, &Timer::hook>> timers;
using ById = indexed::member<Row, int, &Row::id>;
indexed::multi_index_container<
    Row, indexed::indexed_by<indexed::ordered_unique<ById>, indexed::hashed_non_unique<indexed::member<Row, int, &Row::rank>>,
                             indexed::sequenced<>>>
    table;
indexed::multi_index_container<Row, indexed::indexed_by<indexed::hashed_unique<ById>>> lookup;
boost::container::small_vector<Payload, 2> small, large;
boost::optional<Payload> present;

OUTLINED void boosted() {
    for (int i = 0; i < 100; i++) {
        jobs.push_back(*new Job(make(4)));
        timers.insert(*new Timer{i * 37 % 100, make(5), {}});
        table.insert({i, i % 7, make(6)});
        lookup.insert({i, 0, make(7)});
    }
    expect("static jobs", 400), expect("static timers", 500), expect("static table", 600), expect("static lookup", 700);
    small = {make(14)}, large = {make(5), make(5), make(5)}, present = make(16);
    expect("static small", 14), expect("static large", 15), expect("static present", 16);
}

std::pmr::monotonic_buffer_resource region;
std::pmr::unsynchronized_pool_resource pool;
std::pmr::vector<Payload> in_region(&region), on_heap;
std::pmr::map<int, Payload> map_in_region(&region);
std::pmr::list<Payload> list_in_region(&region);
std::pmr::unordered_map<int, Payload> in_pool(&pool);
std::pmr::deque<Payload> deque_in_region(&region);

OUTLINED void polymorphic() {
    for (int i = 0; i < 20; i++) {
        in_region.push_back(make(10)), on_heap.push_back(make(11)), map_in_region[i] = make(12);
        list_in_region.push_back(make(13)), in_pool[i] = make(16), deque_in_region.push_back(make(17));
    }
    expect("static in_region", 200), expect("static on_heap", 220), expect("static map_in_region", 240);
    expect("static list_in_region", 260), expect("static in_pool", 320), expect("static deque_in_region", 340);
}

google::protobuf::Arena arena;
Order order, *order_in_arena;

OUTLINED void make(std::string &text, size_t kib) { text.assign(kib * 1024 - 1, 'x'); }

OUTLINED void fill(Order &order, size_t kib) {
    make(*order.mutable_note(), kib);
    make(*order.mutable_first()->mutable_name(), kib);
    for (int i = 0; i < 10; i++) {
        make(*order.add_lines()->mutable_name(), kib);
        make(*order.add_tags(), kib);
        make(*(*order.mutable_by_id())[i].mutable_name(), kib);
        order.add_amounts(i);
    }
}

OUTLINED void messages() {
    fill(order, 20);
    fill(*(order_in_arena = google::protobuf::Arena::CreateMessage<Order>(&arena)), 30);
    expect("static order", 640), expect("static order_in_arena", 960);
}

int main() {
    for (void (*volatile step)() : {abseil, boosted, polymorphic, messages}) step();
    expect("UNREACHABLE", 10 + 20 + 8 + 1 + 1);
    fflush(stdout);
    _Exit(0);
}
