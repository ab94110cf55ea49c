// A stub calls these routines with a word at [rsp - 8], and the function's return slot at [rsp + 8].
// They keep every register but the flags: gcc lets a caller rely on what a known callee leaves alone.

// Records that the last instruction ends with a hole: an offset in `Local`, to which the runtime adds
// that of `Local` itself.
.macro hole
.Lhole\@:
    .pushsection .rodata.costscope_head_holes, "a"
    .short .Lhole\@ - 4 - costscope_head
    .popsection
.endm

.macro save_scratch
    mov [rsp - 16], rax
    mov [rsp - 24], rcx
    mov [rsp - 32], rdx
    mov [rsp - 40], rsi
.endm

.macro restore_scratch
    mov rax, [rsp - 16]
    mov rcx, [rsp - 24]
    mov rdx, [rsp - 32]
    mov rsi, [rsp - 40]
.endm

.macro hidden name
    .globl \name
    .hidden \name
\name:
.endm

.section .rodata.costscope_head_holes, "a"
.balign 2
hidden costscope_head_holes

// The head is data here. It runs as a copy in front of each module's stubs.
.section .data.rel.ro.costscope_head, "aw"
.balign 64
hidden costscope_head
    save_scratch
    // Finds the rule for the return address, in esi.
    mov rax, [rsp + 8]
    mov ecx, eax
    and ecx, {SET_BITS}
    mov rdx, [rip + .Lrules_address]
    lea rcx, [rdx + 4 * rcx]
    mov rdx, rax
    shr rdx, {TAG_SHIFT}
    xor edx, eax
    cmp edx, [rcx]
    lea rsi, [rcx + 8]
    cmove rsi, rcx
    mov rsi, [rsi]
    cmp edx, esi
    jne .Lslowly
    shr rsi, 32
    bt esi, {FAST_BIT}
    jnc .Lslowly
    lea rdx, [rsp + 16]
    test esi, {FROM_FRAME_POINTER}
    cmovnz rdx, rbp
    and esi, {OFFSET}
    add rdx, rsi
// Here eax has the site, and rdx the caller's return slot.
.Lcount:
    dec dword ptr fs:[{COUNTDOWN}]
    hole
    js .Lslowly
    mov rsi, qword ptr fs:[{WINDOW}]
    hole
    cmp rsp, [rsi + {LOW}]
    jb .Lslowly
    cmp rdx, [rsi + {HIGH}]
    jae .Lslowly
    cmp rdx, rsp
    jbe .Lslowly
    mov rsi, [rsi + {DISTANCE}]
    mov rdx, [rdx + rsi]
    test rdx, rdx
    jz .Lslowly
    // After a fork that we missed, the node may be one of a dead parent's, and all zeros.
    mov rdx, [rdx + {BUCKETS}]
    test rdx, rdx
    jz .Lslowly
    lea ecx, [8 * rax]
    and ecx, {SITE_HASH}
    xor ecx, [rsp - 8]
    and ecx, {HASH}
    xor rdx, rcx
    mov ecx, [rsp - 8]
    and ecx, -{KEY_STEP}
.Lnext_in_bucket:
    mov rdx, [rdx]
    test rdx, rdx
    jz .Lslowly
    cmp eax, [rdx + {SITE}]
    jne .Lnext_in_bucket
    cmp ecx, [rdx + {FUNCTION}]
    jne .Lnext_in_bucket
    inc qword ptr [rdx + {ENTRIES}]
    mov [rsp + rsi + 8], rdx
    // A large program misses the cache, and a node's first callee is mostly the next node.
    prefetcht0 [rdx + {NODE_LEN}]
    restore_scratch
    ret
.Lslowly:
    // An indirect tail call has no node under the function that it returns to, but under its own cell's.
    mov ecx, [rsp - 8]
    mov edx, eax
    xor eax, ecx
    and eax, {JUMP_BITS}
    add rax, [rip + .Ljumps_address]
    shl rcx, 32
    or rcx, rdx
    cmp rcx, [rax]
    mov eax, {INDIRECT_SITE}
    lea rdx, [rsp + 8]
    je .Lcount
    restore_scratch
    jmp [rip + .Lcall_runtime_address]

// Entry by a direct tail call. The callee takes over the caller's cell, so a chain of tail calls needs no
// more room here than on the machine stack. Each such call has a stub, whose address serves as its site.
.org costscope_head + {ENTER_BY_TAIL_CALL}, 0xcc
    save_scratch
    mov eax, [rsp]
    lea rdx, [rsp + 8]
    jmp .Lcount

.org costscope_head + {CALL_RUNTIME}, 0xcc
    jmp [rip + .Lcall_runtime_address]
.org costscope_head + {WRAP_ALLOCATOR}, 0xcc
    jmp [rip + .Lwrap_allocator_address]
.org costscope_head + {BEFORE_FREE}, 0xcc
    jmp [rip + .Lbefore_free_address]
.org costscope_head + {WATCH}, 0xcc
    jmp [rip + .Lwatch_address]
.balign 8, 0xcc
.Ljumps_address:
    .quad {jumps}
.Lrules_address:
    .quad {rules}
.Lwatch_address:
    .quad costscope_watch
.Lbefore_free_address:
    .quad costscope_before_free
.Lcall_runtime_address:
    .quad costscope_call_runtime
.Lwrap_allocator_address:
    .quad costscope_wrap_allocator
.Llast_cycle_address:
    .quad {last_cycle}

// Writes an event of a patched function to the thread's ring, as `RingWriter::try_push` would.
.org costscope_head + {TRACE}, 0xcc
    save_scratch
    mov [rsp - 48], rdi
    mov rsi, qword ptr fs:[{RING_WRITER}]
    hole
    test rsi, rsi
    jz .Ltrace_slowly
    mov rdi, [rsi + {RING}]
    mov rcx, [rdi]
    test cl, 1
    jnz .Ltrace_slowly
    cmp rcx, [rsi + {LIMIT}]
    jae .Ltrace_slowly
    mov rax, [rsi + {SAME_PROCESS}]
    cmp dword ptr [rax], 0
    je .Ltrace_slowly
    cmp byte ptr [rsi + {COUNTS_CYCLES}], 0
    je .Ltrace_slowly
    mov rax, [rip + .Llast_cycle_address]
    cmp qword ptr [rax], 0
    jne .Ltrace_slowly
    rdtsc
    shl rdx, 32
    or rdx, rax
    mov rax, rcx
    inc rcx
    cmpxchg [rdi], rcx
    jne .Ltrace_slowly
    shl rax, 4
    and rax, [rsi + {SLOT_MASK}]
    add rax, [rsi + {FIRST_SLOT}]
    mov [rax], rdx
    mov edx, [rsp - 8]
    and edx, -{KEY_STEP}
    mov [rax + 8], rdx
    xor edx, [rsp - 8]
    add edx, {CALL_KIND}
    mov [rax + 15], dl
    mov rdx, [rsp + 8]
    mov [rax + 16], rdx
    mov [rax + 24], rsp
    mov rax, rcx
    lea rdx, [rcx + 1]
    cmpxchg [rdi], rdx
    jne .Lunpin
    mov rdi, [rsp - 48]
    restore_scratch
    ret
// A signal handler has pinned the slot.
.Lunpin:
    shr rcx, 1
    mov rdx, -1
    mov edi, {MAX_PINS}
.Lnext_pin:
    mov rax, rcx
    cmpxchg [rsi + 8 * rdi + {PINS} - 8], rdx
    dec edi
    jnz .Lnext_pin
.Ltrace_slowly:
    mov rdi, [rsp - 48]
    restore_scratch
    jmp [rip + .Lcall_runtime_address]
.org costscope_head + {HEAD_LEN}, 0xcc

.section .tdata, "awT", @progbits
.balign 8
hidden costscope_local
    .quad {no_window}, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0

.section .init_array, "aw"
.balign 8
    .quad {start}

// The loader calls the resolver of an indirect function as it relocates this word.
.section .data.rel.ro.costscope_relocated, "awR"
.balign 8
    .quad costscope_relocated
.text
hidden costscope_relocated
.type costscope_relocated, @gnu_indirect_function
    jmp {relocated}

// A glibc without this symbol must still load us.
.weak _rtld_global
.section .data.rel.ro, "aw"
.balign 8
hidden costscope_loader_state
    .quad _rtld_global

.text

// Fills in the `Registers` at rcx, whose first word is the stack pointer. The Rust code uses SSE only,
// which leaves the upper halves of the vector registers alone.
.macro save_registers
    .set .Lat, 8
    .irp register, rdi, rsi, rdx, rcx, r8, r9, rax, r10, r11, rbp, rbx, r12, r13, r14, r15
    mov [rcx + .Lat], \register
    .set .Lat, .Lat + 8
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps [rcx + 128 + 16 * \n], xmm\n
    .endr
    // The program's rcx and rax are in the red zone.
    mov rax, [rcx]
    mov rax, [rax - 24]
    mov [rcx + 32], rax
    mov rax, [rcx]
    mov rax, [rax - 16]
    mov [rcx + 56], rax
.endm

// Loads the `Registers` at rsp, and leaves their address in rcx. Its own value waits in the red zone.
.macro restore_registers
    mov rax, [rsp]
    mov rcx, [rsp + 32]
    mov [rax - 24], rcx
    .set .Lat, 8
    .irp register, rdi, rsi, rdx, rcx, r8, r9, rax, r10, r11
    mov \register, [rsp + .Lat]
    .set .Lat, .Lat + 8
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, [rsp + 128 + 16 * \n]
    .endr
    mov rcx, rsp
.endm

// The CFA is 8 more than the word at rsp.
.macro cfa_above_saved_sp
    .cfi_escape 0x0f, 5, 0x77, 0, 0x06, 0x23, 8
.endm

// Calls `dispatch` on the thread's work stack. `arch/work_stack.rs` deals with a signal that comes
// on the way there or back, and knows these labels.
.balign 16
hidden costscope_call_runtime
    .cfi_startproc
    mov [rsp - 16], rax
    mov [rsp - 24], rcx
hidden costscope_entering_work
    mov rcx, [rip + costscope_local@GOTTPOFF]
    mov rcx, fs:[rcx + {WORK_STACK}]
    test rcx, rcx
    jz .Lin_place
    mov rax, rcx
    sub rax, rsp
    cmp rax, {WORK_STACK_LEN}
    jb .Lin_place
    // The lock is for tasks from `clone` that share their thread's storage.
    xor eax, eax
    lock cmpxchg [rcx], rsp
    jne .Lin_place
    save_registers
    mov rsp, rcx
hidden costscope_working
    .cfi_remember_state
    cfa_above_saved_sp
    mov rdi, rsp
    call {dispatch}
hidden costscope_leaving_work
    cmp qword ptr [rsp + {DEFERRED}], 0
    je .Lleave_work
    call {deliver_deferred}
.Lleave_work:
    restore_registers
    mov rsp, [rcx]
    .cfi_restore_state
    mov qword ptr [rcx], 0
hidden costscope_left_work
    mov rcx, [rsp - 24]
    ret
hidden costscope_call_runtime_end
// The thread has no work stack yet, or is using it already.
.Lin_place:
    mov rax, rsp
    .cfi_remember_state
    .cfi_def_cfa rax, 8
    sub rsp, {REGISTERS_LEN} + 24
    and rsp, -16
    mov [rsp], rax
    cfa_above_saved_sp
    mov rcx, rsp
    save_registers
    mov rdi, rsp
    call {dispatch}
    restore_registers
    mov rsp, [rcx]
    .cfi_restore_state
    mov rcx, [rsp - 24]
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
    mov byte ptr [rsp + 80], 0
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
hidden costscope_watched_returned
    mov [rsp + 56], rax
    mov rdi, rsp
    call {after_watched}
.Lanswered:
    mov rax, [rsp + 56]
    leave
    .cfi_def_cfa rsp, 8
    ret
    .cfi_endproc

// What a recorder that attaches has a stopped thread call. It keeps every register, and has a stack of its own.
hidden costscope_door
    pushfq
    push rbx
    mov rbx, rsp
    lea rsp, [rip + .Ldoor_stack_end - 256]
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps [rsp + 16 * \n], xmm\n
    .endr
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbx
    push \register
    .endr
    cld
    call {obey}
    .irp register, rbx, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop \register
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, [rsp + 16 * \n]
    .endr
    mov rsp, rbx
    pop rbx
    popfq
    ret
.pushsection .bss
.balign 16
    .zero {WORK_STACK_LEN}
.Ldoor_stack_end:
.popsection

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

// What the kernel calls for each signal that has a handler. In place of a return address it passes
// an action's record. With any other, the program has come by this address, and calls it itself.
hidden costscope_on_signal
    .cfi_startproc
    mov rax, [rsp]
    lea rcx, [rip + {actions}]
    sub rax, rcx
    cmp rax, {ACTIONS_LEN}
    jae {chained}
    .cfi_undefined rip
    mov rdi, rsp
    push rax
    call {on_signal}
    add rsp, 16
    mov eax, {RT_SIGRETURN}
    syscall
    .cfi_endproc

// Where a thread seems to be if a signal has found it in a stub. A `Parked` lies at rsp, and tells
// an unwinder of the place in the module that the stub stands for.
    .cfi_startproc
    .cfi_escape 0x0f, 3, 0x77, 16, 0x06
    .cfi_escape 0x10, 16, 2, 0x77, 8
    nop
hidden costscope_parked
    ret {PARKED_LEN} - 8
    .cfi_endproc

// The return address of a handler whose context must be mended before the kernel takes it back.
    .cfi_startproc
    .cfi_signal_frame
    .cfi_escape 0x0f, 4, 0x77, 0xa0, 1, 0x06
    .set .Lat, 40
    .irp number, 8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16
    .cfi_escape 0x10, \number, 3, 0x77, (.Lat & 0x7f) | 0x80, .Lat >> 7
    .set .Lat, .Lat + 8
    .endr
    nop
hidden costscope_signal_return
    mov rdi, rsp
    call {returning}
    mov eax, {RT_SIGRETURN}
    syscall
    .cfi_endproc
