// A stub calls these routines with a word at [rsp - 8], and the function's return slot at [rsp + 8].
// They keep every register but the flags: gcc lets a caller rely on what a known callee leaves alone.

// Records that the last instruction ends with a hole of this `kind`: a 32-bit field to be filled
// in.
.macro hole routine, kind
.Lhole\@:
    .pushsection .rodata.\routine\()_holes, "a"
    .short .Lhole\@ - 4 - \routine, \kind
    .popsection
.endm

.macro save_scratch
    mov [rsp - 16], rax
    mov [rsp - 24], rcx
    mov [rsp - 32], rdx
.endm

.macro restore_scratch
    mov rax, [rsp - 16]
    mov rcx, [rsp - 24]
    mov rdx, [rsp - 32]
.endm

// From a node's bucket in rdx, finds the child for `key`, in rdx.
.macro find_child routine, key, miss
.Lnext_in_bucket\@:
    mov rdx, [rdx]
    test rdx, rdx
    jz \miss
    cmp dword ptr [rdx + {FUNCTION}], \key
.ifnc \key, ecx
    hole \routine, {KEY_HOLE}
.endif
    jne .Lnext_in_bucket\@
.endm

// From the parent node in rcx, finds the child for the word that the stub passed, in rdx.
.macro find_passed_child miss
    mov edx, [rsp - 8]
    and edx, {WINDOW}
    xor rdx, [rcx + {BUCKETS}]
    mov ecx, [rsp - 8]
    find_child costscope_head, ecx, \miss
.endm

// Finds the caller's frame, in rax, and its node, in rcx.
.macro find_caller routine, doubt
    mov rax, qword ptr fs:[{TOP}]
    hole \routine, {LOCAL_HOLE}
    add rax, {FRAME}
.Lpop\@:
    sub rax, {FRAME}
    cmp rsp, [rax + {SLOT}]
    jae .Lpop\@
    // The top frame is surely live only if the call came from its function.
    mov rcx, [rax + {NODE}]
    mov edx, [rsp + 8]
    sub edx, [rcx + {START}]
    cmp edx, [rcx + {LEN}]
    ja \doubt
.endm

// Pushes a frame for the node in rdx above the one in rax, and counts the entry. The slot is written
// first and checked last: if a signal handler has used the frame in between, it differs.
.macro open_frame routine, again
    add rax, {FRAME}
    cmp qword ptr [rax + {STACK}], 0
    je \again
    mov [rax + {SLOT}], rsp
    mov rcx, [rsp + 8]
    mov [rax + {RETURN}], rcx
    mov [rax + {NODE}], rdx
    mov qword ptr fs:[{TOP}], rax
    hole \routine, {LOCAL_HOLE}
    cmp rsp, [rax + {SLOT}]
    jne \again
    inc qword ptr [rdx + {ENTRIES}]
.endm

.macro restore_inline_scratch
    mov rcx, [rsp - 8]
    mov rdx, [rsp - 16]
    pop rax
.endm

.macro hidden name
    .globl \name
    .hidden \name
\name:
.endm

// A leaf has no callees to find its frame, so it gets none. The dead frames are still dropped.
.macro count_leaf routine, unused
    mov qword ptr fs:[{TOP}], rax
    hole \routine, {LOCAL_HOLE}
    inc qword ptr [rdx + {ENTRIES}]
.endm

// Defines an inline copy of the entry routine, which is data here and is copied into stubs. Saving
// the call and return is worth the room in a small module.
.macro inline_routine routine, count, len
.section .rodata.\routine, "a"
hidden \routine
.Lnot_\routine:
    restore_inline_scratch
    mov qword ptr [rsp - 16], 0x7fffffff
    hole \routine, {KEY_HOLE}
    .byte 0xe8, 0, 0, 0, 0
    hole \routine, {ENTER_HOLE}
    jmp .Lafter_\routine
.org \routine + {INLINE_COLD_LEN}, 0xcc
    push rax
    mov [rsp - 8], rcx
    mov [rsp - 16], rdx
    find_caller \routine, .Lnot_\routine
    mov rdx, [rcx + {BUCKETS}]
    xor rdx, 0x7fffffff
    hole \routine, {WINDOW_HOLE}
    find_child \routine, 0x7fffffff, .Lnot_\routine
    \count \routine, .Lnot_\routine
    restore_inline_scratch
.org \routine + \len, 0x90
.Lafter_\routine:
.endm

.irp routine, costscope_head, costscope_inline, costscope_inline_leaf
.section .rodata.\routine\()_holes, "a"
.balign 2
hidden \routine\()_holes
.endr

inline_routine costscope_inline, open_frame, {INLINE_LEN}
inline_routine costscope_inline_leaf, count_leaf, {INLINE_LEAF_LEN}

// The head is data here. It runs as a copy in front of each module's stubs.
.section .data.rel.ro.costscope_head, "aw"
.balign 64
hidden costscope_head
    save_scratch
    find_caller costscope_head, .Lenter_slowly
    find_passed_child .Lenter_slowly
    open_frame costscope_head, .Lenter_slowly
    // A large program misses the cache, and a node's first callee is mostly the next node.
    prefetcht0 [rdx + {NODE_LEN}]
    restore_scratch
    ret
.Lenter_slowly:
    restore_scratch
    jmp [rip + .Lcall_runtime_address]

.org costscope_head + {ENTER_LEAF}, 0xcc
    save_scratch
    find_caller costscope_head, .Lenter_slowly
    find_passed_child .Lenter_slowly
    count_leaf costscope_head
    restore_scratch
    ret

// Entry by tail call: the caller's frame has this very slot and return address. The callee takes
// the frame over, so a chain of tail calls needs no more room here than on the machine stack.
.org costscope_head + {ENTER_BY_TAIL_CALL}, 0xcc
    save_scratch
    mov rax, qword ptr fs:[{TOP}]
    hole costscope_head, {LOCAL_HOLE}
    add rax, {FRAME}
.Lpop_callees:
    sub rax, {FRAME}
    cmp rsp, [rax + {SLOT}]
    ja .Lpop_callees
    jne .Ltail_call_slowly
    mov rdx, [rsp + 8]
    cmp rdx, [rax + {RETURN}]
    jne .Ltail_call_slowly
    mov rcx, [rax + {NODE}]
    // After a fork that we missed, the node may be one of a dead parent's, and all zeros.
    cmp dword ptr [rcx + {LEN}], 0
    je .Ltail_call_slowly
    find_passed_child .Ltail_call_slowly
    mov [rax + {NODE}], rdx
    mov qword ptr fs:[{TOP}], rax
    hole costscope_head, {LOCAL_HOLE}
    inc qword ptr [rdx + {ENTRIES}]
    restore_scratch
    ret
.Ltail_call_slowly:
    restore_scratch
    or qword ptr [rsp - 8], {TAIL_CALL}
    jmp [rip + .Lcall_runtime_address]

.org costscope_head + {CALL_RUNTIME}, 0xcc
    jmp [rip + .Lcall_runtime_address]
.org costscope_head + {WRAP_ALLOCATOR}, 0xcc
    jmp [rip + .Lwrap_allocator_address]
.org costscope_head + {BEFORE_FREE}, 0xcc
    jmp [rip + .Lbefore_free_address]
.org costscope_head + {WATCH}, 0xcc
    jmp [rip + .Lwatch_address]
.balign 8, 0xcc
.Lwatch_address:
    .quad costscope_watch
.Lbefore_free_address:
    .quad costscope_before_free
.Lcall_runtime_address:
    .quad costscope_call_runtime
.Lwrap_allocator_address:
    .quad costscope_wrap_allocator
.org costscope_head + {HEAD_LEN}, 0xcc

// Until a thread has state of its own, the routines find a frame whose node matches nothing.
.section .data.rel.ro.costscope_nothing, "aw"
.balign {WINDOW} + 8
.Lno_buckets:
    .zero {WINDOW} + 8
.Lno_node:
    .zero {BUCKETS}
    .quad .Lno_buckets
    .zero 64
hidden costscope_no_frame
    .quad -1, 0, .Lno_node, 0
    .zero {FRAME}

.section .tdata, "awT", @progbits
.balign 8
hidden costscope_local
    .quad costscope_no_frame, 0, 0, 0, 0, 0

.section .init_array, "aw"
.balign 8
    .quad {start}

.text

// Saves the registers and calls `dispatch`. The Rust code uses SSE only, which leaves the upper
// halves of the vector registers alone.
.balign 16
costscope_call_runtime:
    .cfi_startproc
    lea rsp, [rsp - 8]
    .cfi_adjust_cfa_offset 8
    push rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -24
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    .irp register, r11, r10, rax, r9, r8, rcx, rdx, rsi, rdi
    push \register
    .endr
    mov rdi, [rbp + 8]
    mov rsi, rsp
    lea rdx, [rbp + 24]
    sub rsp, 256
    and rsp, -16
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps [rsp + 16 * \n], xmm\n
    .endr
    call {dispatch}
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, [rsp + 16 * \n]
    .endr
    lea rsp, [rbp - 72]
    .irp register, rdi, rsi, rdx, rcx, r8, r9, rax, r10, r11
    pop \register
    .endr
    pop rbp
    .cfi_def_cfa rsp, 16
    .cfi_restore rbp
    lea rsp, [rsp + 8]
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc

// Jumped to in place of an allocating function, with the original in rax and its kind at [rsp - 16].
// Builds an `Allocation` on the stack. Sanitizers find the allocator's caller by the frame pointer.
.balign 16
hidden costscope_wrap_allocator
    .cfi_startproc
    .cfi_personality 0x1b, {allocation_unwound}
    push rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    sub rsp, 96
    mov [rsp], rdi
    mov [rsp + 8], rsi
    mov [rsp + 16], rdx
    mov [rsp + 24], rcx
    mov rcx, [rip + costscope_local@GOTTPOFF]
    mov rdx, fs:[rcx + {ALLOCATION}]
    mov [rsp + 40], rdx
    mov qword ptr [rsp + 48], 0
    mov qword ptr [rsp + 56], 0
    mov fs:[rcx + {ALLOCATION}], rsp
    test dword ptr [rbp - 8], {RESIZES}
    jz .Lallocate
    test rdi, rdi
    jz .Lallocate
    mov qword ptr [rsp - 16], {RESIZING}
    call costscope_call_runtime
.Lallocate:
    mov rdx, [rsp + 16]
    mov rcx, [rsp + 24]
    call rax
hidden costscope_allocator_returned
    mov [rsp + 32], rax
    test dword ptr [rbp - 8], {KEEP_REGISTERS}
    jnz .Lkeep_registers
    mov rdi, rsp
    call {allocated}
    mov rax, [rsp + 32]
.Lcounted:
    .cfi_remember_state
    leave
    .cfi_def_cfa rsp, 8
    ret
    .cfi_restore_state
.Lkeep_registers:
    mov qword ptr [rsp - 16], {ALLOCATED}
    call costscope_call_runtime
    jmp .Lcounted
    .cfi_endproc

// Jumped to in place of a freeing function whose callers go by the ABI, with the original in rax.
.balign 16
costscope_before_free:
    .cfi_startproc
    .irp register, rax, rdi, rsi, rdx, rcx
    push \register
    .cfi_adjust_cfa_offset 8
    .endr
    call {freeing}
    .irp register, rcx, rdx, rsi, rdi, rax
    pop \register
    .cfi_adjust_cfa_offset -8
    .endr
    jmp rax
    .cfi_endproc

// Jumped to in place of a watched function, with the original in rax and its kind at [rsp - 16].
// Builds a `WatchedCall` on the stack, whose first word is also the function's seventh argument.
.balign 16
costscope_watch:
    .cfi_startproc
    push rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    sub rsp, 40
    and rsp, -16
    push qword ptr [rbp - 8]
    push rbp
    .irp register, rax, r9, r8, rcx, rdx, rsi, rdi
    push \register
    .endr
    push qword ptr [rbp + 16]
    // Ten words keep the stack aligned.
    mov rdi, rsp
    call {before_watched}
    cmp al, 1
    ja .Lanswered
    mov rdi, [rsp + 8]
    mov rsi, [rsp + 16]
    mov rdx, [rsp + 24]
    mov rcx, [rsp + 32]
    mov r8, [rsp + 40]
    mov r9, [rsp + 48]
    mov rax, [rsp + 56]
    je .Lwatch_return
    .cfi_remember_state
    leave
    .cfi_def_cfa rsp, 8
    .cfi_restore rbp
    jmp rax
    .cfi_restore_state
.Lwatch_return:
    call rax
    mov [rsp + 56], rax
    mov rdi, rsp
    call {after_watched}
.Lanswered:
    mov rax, [rsp + 56]
    leave
    .cfi_def_cfa rsp, 8
    ret
    .cfi_endproc

hidden costscope_thread_start
    .cfi_startproc
    push rax
    .cfi_adjust_cfa_offset 8
    call {begin_thread}
    pop rcx
    .cfi_adjust_cfa_offset -8
    mov rdi, rdx
    jmp rax
    .cfi_endproc
