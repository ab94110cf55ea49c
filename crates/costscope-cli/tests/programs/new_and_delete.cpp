#include "common.h"
#include <new>

struct Small { char bytes[10]; };
struct alignas(64) Aligned { char bytes[64]; };
template <class T> INLINE T *keep(T *block) { return kept = block, block; }

FN void single() { delete keep(new Small); }
FN void array() { delete[] keep(new Small[3]); }
FN void empty() { operator delete(keep(operator new(0))); }
FN void nothrow_single() { delete keep(new (std::nothrow) Small); }
FN void nothrow_array() { delete[] keep(new (std::nothrow) Small[4]); }
FN void aligned_single() { delete keep(new Aligned); }
FN void aligned_array() { delete[] keep(new Aligned[2]); }
FN void aligned_nothrow_single() { delete keep(new (std::nothrow) Aligned); }
FN void aligned_nothrow_array() { delete[] keep(new (std::nothrow) Aligned[3]); }
// The library rounds this request up before it passes it on.
FN void aligned_odd_size() { kept = operator new(5, std::align_val_t(256)); }
FN void placement() {
    static Small place;
    keep(new (&place) Small);
}
FN void every_form() {
    TIMES(10) {
        single(), array(), empty(), nothrow_single(), nothrow_array(), placement();
        aligned_single(), aligned_array(), aligned_nothrow_single(), aligned_nothrow_array();
        aligned_odd_size();
    }
}

namespace shapes {
struct Square {
    FN long area(int scale) const { return sink * scale; }
};
template <class T> FN T twice(T value) { return sink = 1, value + value; }
} // namespace shapes
FN void names() { sink = shapes::Square().area(sink) + shapes::twice<int>(sink) + shapes::twice<long>(sink); }

int main(int argc, char **argv) {
    SCENARIO(every_form);
    SCENARIO(names);
    return 2;
}
