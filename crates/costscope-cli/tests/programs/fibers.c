#include "common.h"
#include <sys/mman.h>
#include <ucontext.h>

enum { STACK = 64 * 1024 };
static ucontext_t scheduler, fibers[2];

FN void yield(int self) { swapcontext(&fibers[self], &scheduler); }
FN void step(int self) { leaf(), yield(self), kept = malloc(10); }
FN void fiber(int self) { TIMES(100) step(self); }
FN void spinning_fiber(int self) { spin(); }
FN void resume(int which) { swapcontext(&scheduler, &fibers[which]); }

FN void prepare(int which, void (*work)(int), void *stack) {
    getcontext(&fibers[which]);
    fibers[which].uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK};
    fibers[which].uc_link = &scheduler;
    makecontext(&fibers[which], (void (*)(void))work, 1, which);
}
INLINE void interleave(void *first, void *second) {
    prepare(0, fiber, first), prepare(1, fiber, second);
    TIMES(101) resume(0), resume(1), after();
}
INLINE char *map(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

FN void mapped_stacks(void) { interleave(map(STACK), map(STACK)); }
FN void local_stacks(void) {
    char first[STACK], second[STACK];
    interleave(first, second);
}
FN void *fiber_thread(void *unused) { return interleave(map(STACK), map(STACK)), unused; }
FN void in_a_thread(void) { pthread_join(start_thread(fiber_thread, NULL), NULL); }
FN void unmapped_stacks(void) {
    char *stacks = map(50 * STACK);
    TIMES(50) {
        prepare(0, fiber, stacks + turn * STACK);
        resume(0);
        munmap(stacks + turn * STACK, STACK);
        kept = malloc(1);
        after();
    }
    spin();
}
FN void busy_fiber(void) { prepare(0, spinning_fiber, map(STACK)), resume(0); }

FN void *resumer(void *unused) { return resume(0), after(), unused; }
FN void migrating(void) {
    prepare(0, fiber, map(STACK));
    TIMES(101) pthread_join(start_thread(resumer, NULL), NULL);
}

// Switches stacks as Boost.Context and most coroutine libraries do, unknown to glibc.
void switch_stack(void **save, void *load);
__asm__(".pushsection .text\n.globl switch_stack\n.type switch_stack,@function\nswitch_stack:\n"
        "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp,(%rdi); mov %rsi,%rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n"
        ".size switch_stack,.-switch_stack\n.popsection");
static void *main_stack, *side_stack;
FN void side_step(void) {
    volatile char large_frame[8192];
    large_frame[sink % 8192] = 0;
    leaf(), switch_stack(&side_stack, main_stack), kept = malloc(10), after();
}
FN void side(void) { for (;;) side_step(); }
FN void own_switch(void) {
    void **top = (void **)(map(STACK) + STACK) - 2;
    *top = side, side_stack = top - 6;
    TIMES(100) switch_stack(&main_stack, side_stack), after();
}

int main(int argc, char **argv) {
    SCENARIO(mapped_stacks);
    SCENARIO(local_stacks);
    SCENARIO(in_a_thread);
    SCENARIO(unmapped_stacks);
    SCENARIO(busy_fiber);
    SCENARIO(migrating);
    SCENARIO(own_switch);
    return 2;
}
