// Code that only some compilers, flags and programs produce.
#include "common.h"
#include <sys/mman.h>

long split(long), choose(long), counts_up(void);

// `split` keeps a local below the stack pointer while it runs a part with a name of its own.
// `choose` reaches two cases in its nameless cold part only through a jump table.
__asm__(
    ".text\n.p2align 4\n.type split, @function\nsplit: .cfi_startproc\n"
    "  mov %rdi, -16(%rsp); test %rdi, %rdi; jne split.warm; xor %eax, %eax; ret\n"
    ".cfi_endproc\n.size split, . - split\n"
    ".p2align 4\n.type split.warm, @function\nsplit.warm: .cfi_startproc\n"
    "  lea 1(%rdi), %rax; add -16(%rsp), %rax; ret\n"
    ".cfi_endproc\n.size split.warm, . - split.warm\n"
    ".p2align 4\n.type choose, @function\nchoose: .cfi_startproc\n"
    "  lea .Lcases(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax\n"
    ".cfi_endproc\n.size choose, . - choose\n"
    ".section .text.unlikely\n.cfi_startproc\n"
    ".Lfirst: xor %eax, %eax; ret\n.Lsecond: mov $7, %eax; ret\n.cfi_endproc\n"
    ".section .rodata\n.p2align 2\n.Lcases: .long .Lfirst - .Lcases, .Lsecond - .Lcases\n"
    // A computed goto whose label lies two bytes into the function.
    ".text\n.p2align 4\n.type counts_up, @function\ncounts_up: .cfi_startproc\n"
    "  xor %eax, %eax\n.Lagain: inc %eax; cmp $10, %eax; je .Ldone; jmp *.Llabel(%rip)\n.Ldone: ret\n"
    ".cfi_endproc\n.size counts_up, . - counts_up\n"
    ".data\n.p2align 3\n.Llabel: .quad .Lagain\n.text\n");

FN void named_part(void) { CHECK(split(20) == 41); }
FN void part_behind_table(void) { CHECK(choose(0) == 0 && choose(1) == 7); }
FN void computed_goto(void) { CHECK(counts_up() == 10); }

FN static void *own_valloc(const char *name) __asm__("pvalloc");
FN static void *own_valloc(const char *name) { return kept = malloc(strlen(name)), kept; }
FN void allocator_in_name_only(void) { kept = own_valloc("eight..."), after(); }

FN void freed_signal_stack(void) {
    stack_t stack = {.ss_sp = mmap(NULL, 1 << 16, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), .ss_size = 1 << 16};
    CHECK(sigaltstack(&stack, NULL) == 0 && munmap(stack.ss_sp, stack.ss_size) == 0);
    spin();
}

static void on_signal(int signal) { leaf(); }
FN void *spinning_thread(void *unused) { return spin(), unused; }
FN void signal_before_thread_starts(void) {
    signal(SIGUSR1, on_signal);
    pthread_t thread = start_thread(spinning_thread, NULL);
    pthread_kill(thread, SIGUSR1);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    SCENARIO(named_part);
    SCENARIO(part_behind_table);
    SCENARIO(computed_goto);
    SCENARIO(allocator_in_name_only);
    SCENARIO(freed_signal_stack);
    SCENARIO(signal_before_thread_starts);
    return 2;
}
