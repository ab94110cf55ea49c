// As spare.rs.

#include <cstdio>
#include <cstdlib>
#include <string>
#include <unordered_map>
#include <vector>

std::vector<long> numbers;
std::string text, short_text = "inline";
std::unordered_map<int, int> seen;
struct List {
    char **names;
    int len, cap;
} list;

int main() {
    numbers.reserve(1000), numbers.assign(3, 1);
    text.reserve(5000), text = "text";
    seen.reserve(100000), seen[1] = 1;
    list = {static_cast<char **>(calloc(50, 8)), 2, 50};
    list.names[0] = list.names[1] = &short_text[0];
    printf("numbers\t7976\ntext\t%zu\nseen\t%zu\nlist\t384\n", text.capacity() - 4, 8 * (seen.bucket_count() - 1));
}
