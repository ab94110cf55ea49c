// What compiled Rust expects of its environment. The C library's versions will not do: they use
// vector registers that `costscope_call_runtime` does not save, and may be patched.

.macro builtin name
    .globl \name
    .hidden \name
    .type \name, @function
\name:
.endm

.text

builtin memmove
    mov rax, rdi
    sub rax, rsi
    cmp rax, rdx
    jae memcpy
    mov rax, rdi
.Lcopy_backwards:
    mov cl, [rsi + rdx - 1]
    mov [rdi + rdx - 1], cl
    dec rdx
    jnz .Lcopy_backwards
    ret

builtin memcpy
    mov rax, rdi
    mov rcx, rdx
    rep movsb
    ret

builtin memset
    mov r8, rdi
    mov eax, esi
    mov rcx, rdx
    rep stosb
    mov rax, r8
    ret

builtin memcmp
builtin bcmp
    xor eax, eax
    mov rcx, rdx
    repe cmpsb
    je .Lcompared
    movzx eax, byte ptr [rdi - 1]
    movzx ecx, byte ptr [rsi - 1]
    sub eax, ecx
.Lcompared:
    ret

builtin strlen
    mov rax, -1
.Lnext_byte:
    inc rax
    cmp byte ptr [rdi + rax], 0
    jne .Lnext_byte
    ret

// The precompiled `core` refers to this personality routine, though nothing unwinds.
builtin rust_eh_personality
    ud2
