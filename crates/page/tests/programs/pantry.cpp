// A vector that is mostly empty.
#include <vector>

std::vector<long> shelves;

int main() {
    shelves.reserve(1 << 17);
    shelves.push_back(1);
}
