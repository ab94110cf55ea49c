// Each function makes two blocks with a form of `new`, and deletes one.
#include "common.h"
#include <new>

using std::nothrow;
constexpr std::align_val_t wide{64};
void *volatile held[32];
static int count;

#define FORM(name, make, ...)                           \
    FN void name() {                                    \
        void *block = kept = operator make;             \
        held[count++] = operator make;                  \
        operator __VA_ARGS__;                           \
    }
FORM(single, new(1), delete(block))
FORM(array, new[](2), delete[](block))
FORM(sized, new(3), delete(block, 3))
FORM(sized_array, new[](4), delete[](block, 4))
FORM(unthrowing, new(5, nothrow), delete(block, nothrow))
FORM(unthrowing_array, new[](6, nothrow), delete[](block, nothrow))
FORM(aligned, new(64, wide), delete(block, wide))
FORM(aligned_array, new[](128, wide), delete[](block, wide))
FORM(aligned_sized, new(192, wide), delete(block, 192, wide))
FORM(aligned_sized_array, new[](256, wide), delete[](block, 256, wide))
FORM(aligned_unthrowing, new(320, wide, nothrow), delete(block, wide, nothrow))
FORM(aligned_unthrowing_array, new[](384, wide, nothrow), delete[](block, wide, nothrow))

FN void every_form() {
    single(), array(), sized(), sized_array(), unthrowing(), unthrowing_array();
    aligned(), aligned_array(), aligned_sized(), aligned_sized_array();
    aligned_unthrowing(), aligned_unthrowing_array();
}

int main(int argc, char **argv) {
    SCENARIO(every_form);
    return 2;
}
