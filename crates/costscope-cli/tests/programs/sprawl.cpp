// Hundreds of small stacks, very long names, and one deep chain that allocates nearly everything.
#include "common.h"

template <class Inner> struct AWrapperWithARatherLongName {};

template <int depth, class T> FN void nest() {
    if constexpr (depth == 0) kept = malloc(1000000);
    else nest<depth - 1, AWrapperWithARatherLongName<T>>();
    sink = depth;
}
template <int count> FN void twig() { kept = malloc(1); }
template <int count> INLINE void twigs() {
    twig<count>();
    if constexpr (count > 1) twigs<count - 1>();
}

int main() { nest<30, int>(), twigs<200>(); }
