// A C++ workload: parses, indexes and sorts records, with virtual calls and the standard containers.
#include <algorithm>
#include <iostream>
#include <map>
#include <memory>
#include <regex>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

struct Entry {
    std::string account;
    long cents;
    Entry(std::string account, long cents) : account(std::move(account)), cents(cents) {}
    virtual ~Entry() = default;
    virtual long effect() const = 0;
};

struct Credit : Entry {
    using Entry::Entry;
    long effect() const override { return cents; }
};

struct Debit : Entry {
    using Entry::Entry;
    long effect() const override { return -cents; }
};

static std::string write_journal(int lines) {
    std::ostringstream journal;
    unsigned state = 1;
    for (int line = 0; line < lines; line++) {
        state = state * 1664525 + 1013904223;
        journal << (state & 256 ? "credit" : "debit") << " account-" << (state >> 18) << ' ' << state % 100000 << '\n';
    }
    return journal.str();
}

static std::vector<std::unique_ptr<Entry>> read_journal(const std::string &text) {
    const std::regex form("(credit|debit) ([a-z]+-[0-9]+) ([0-9]+)");
    std::vector<std::unique_ptr<Entry>> entries;
    std::istringstream journal(text);
    std::smatch parts;
    for (std::string line; std::getline(journal, line) && std::regex_match(line, parts, form);) {
        if (parts[1] == "credit")
            entries.push_back(std::make_unique<Credit>(parts[2], std::stol(parts[3])));
        else
            entries.push_back(std::make_unique<Debit>(parts[2], std::stol(parts[3])));
    }
    return entries;
}

int main(int count, char **arguments) {
    auto entries = read_journal(write_journal(count > 1 ? std::stoi(arguments[1]) : 200000));
    std::stable_sort(entries.begin(), entries.end(), [](auto &a, auto &b) { return a->effect() < b->effect(); });
    std::map<std::string, long> balances;
    std::unordered_map<long, int> amounts;
    for (auto &entry : entries) {
        balances[entry->account] += entry->effect();
        amounts[entry->cents]++;
    }
    std::cout << entries.size() << ' ' << balances.size() << ' ' << amounts.size() << ' ' << balances.begin()->second << '\n';
}
