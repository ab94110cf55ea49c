#include "common.h"
#include <immintrin.h>
#include <stdarg.h>

#define ASSEMBLY(name, code) \
    long name(long); \
    __asm__(".pushsection .text\n.globl " #name "\n.type " #name ",@function\n" #name ":\n" \
            ".cfi_startproc\n" code "\n.cfi_endproc\n.size " #name ",.-" #name "\n.popsection")
#define PADDING(bytes) __asm__(".pushsection .text\n.fill " #bytes ",1,0xcc\n.popsection")

long global = 1000;

ASSEMBLY(only_returns, "ret");
PADDING(15);
ASSEMBLY(tiny, "mov %edi,%eax; ret");
PADDING(13);
ASSEMBLY(return_address, "mov (%rsp),%rax; nop; ret");
ASSEMBLY(call_first, "call return_address; lea call_first(%rip),%rdx; sub %rdx,%rax; ret");
ASSEMBLY(loop_to_start, "1: dec %rdi; jg 1b; lea 7(%rdi),%rax; ret");
ASSEMBLY(long_loop_to_start, "1: sub $1,%rdi; nop; nop; jg 1b; lea 7(%rdi),%rax; ret");
ASSEMBLY(loop_into_prologue, "xor %eax,%eax; 1: add %rdi,%rax; dec %rdi; jg 1b; ret");
PADDING(16);
ASSEMBLY(relative_load, "mov global(%rip),%rax; add %rdi,%rax; ret");
ASSEMBLY(relative_with_immediate, "addq $3,global(%rip); mov global(%rip),%rax; ret");
ASSEMBLY(branch_first, "test %edi,%edi; jz 1f; mov $1,%eax; ret; 1: mov $2,%eax; ret");
ASSEMBLY(jump_first, "jmp tiny");
PADDING(16);
// jrcxz has no long form to be moved as.
ASSEMBLY(unpatchable, "jrcxz 1f; nop; nop; nop; 1: mov %rdi,%rax; ret");

FN void prologues(void) {
    long (*volatile functions[])(long) = {
        tiny, call_first, loop_to_start, long_loop_to_start, loop_into_prologue, relative_load,
        relative_with_immediate, branch_first, jump_first, unpatchable};
    for (int argument = 0; argument < 5; argument++) {
        only_returns(0);
        TIMES(10) printf("%ld\n", functions[turn](argument));
    }
}

// Gives 0 if a call leaves every scratch register as it was.
#define SCRATCH "rax,rcx,rdx,rsi,rdi,r8,r9,r10,r11"
#define VECTORS "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
ASSEMBLY(touches_nothing, "nop; nop; nop; nop; nop; ret");
ASSEMBLY(changed_registers,
         "push %rbx; mov %rdi,%rbx\n"
         ".irp n," VECTORS "\n lea \\n(%rbx),%rax; movq %rax,%xmm\\n\n.endr\n"
         ".irp r," SCRATCH "\n inc %rbx; mov %rbx,%\\r\n.endr\n"
         "call touches_nothing; sub $9,%rbx\n"
         ".irp r," SCRATCH "\n inc %rbx; cmp %rbx,%\\r; jne 1f\n.endr\n"
         "sub $9,%rbx\n"
         ".irp n," VECTORS "\n movq %xmm\\n,%rax; sub $\\n,%rax; cmp %rbx,%rax; jne 1f\n.endr\n"
         "xor %eax,%eax; pop %rbx; ret; 1: mov $1,%eax; pop %rbx; ret");
FN void registers(void) { TIMES(1000000) CHECK(changed_registers(turn * 0x100000001L) == 0); }

FN double variadic(int count, ...) {
    va_list list;
    double sum = 0;
    va_start(list, count);
    TIMES(count) sum = 3 * sum + va_arg(list, long), sum += va_arg(list, double);
    va_end(list);
    return sum;
}
FN __attribute__((target("avx"))) __m256d wide_sum(__m256d left, __m256d right) {
    return left + right * right;
}
FN __attribute__((target("avx"))) void wide_vectors(void) {
    __m256d sum = wide_sum((__m256d){1, 2, 3, sink}, (__m256d){5, 6, 7, sink + 8});
    CHECK(sum[0] == 26 && sum[1] == 38 && sum[2] == 52 && sum[3] == 64);
}
FN void arguments(void) {
    printf("%f\n", variadic(9, 1L, .1, 2L, .2, 3L, .3, 4L, .4, 5L, .5, 6L, .6, 7L, .7, 8L, .8, 9L, .9));
    if (__builtin_cpu_supports("avx")) wide_vectors();
}

// gcc sees which registers this leaves alone, and keeps the caller's values in them.
__attribute__((noinline)) static long known_callee(long value) { return sink += value; }
FN long relies_on_callee(long a, long b, long c, long d, long e, long f, double g) {
    TIMES(1000) a += known_callee(turn), b ^= a, c += b, d ^= c, e += d, f ^= e, g += turn;
    return a + b + c + d + e + f + g;
}
FN void register_allocation(void) { printf("%ld\n", relies_on_callee(1, 2, 3, 4, 5, 6, 7)); }

FN void descend(int depth) {
    CHECK(*(volatile int *)&errno == 1234);
    if (depth) descend(depth - 1), sink++;
}
FN void kept_errno(void) {
    errno = 1234;
    descend(20000);
    spin();
    CHECK(*(volatile int *)&errno == 1234);
}

int main(int argc, char **argv) {
    CHECK(errno == 0);
    SCENARIO(prologues);
    SCENARIO(registers);
    SCENARIO(arguments);
    SCENARIO(register_allocation);
    SCENARIO(kept_errno);
    return 2;
}
