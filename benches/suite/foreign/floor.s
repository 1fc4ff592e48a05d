# The least that a try around one call can cost on x86-64: save the callee-saved registers, link a
# context, call, unlink. It replaces the generated `guarded`, and really catches what `leaf` throws.
# Nothing is restored on the normal path, because no callee-saved register changes there.
#
# START is where in a cache line it starts. FRAMED is 1 to add Cranelift's frame-pointer
# prologue and epilogue.

        .intel_syntax noprefix
        .set    PADDING, 8 - 8 * FRAMED         # aligns the stack for the call

        .macro  leave_and_return
        .if FRAMED
        mov     rsp, rbp
        pop     rbp
        .endif
        ret
        .endm

        .text
        .p2align 6
        .fill   START
        .globl  guarded
        .type   guarded, @function
guarded:
        .if FRAMED
        push    rbp
        mov     rbp, rsp
        .endif
        push    rbx
        push    r12
        push    r13
        push    r14
        push    r15
        # A DirectContext, from its last word down.
        push    rsp                             # stack pointer: just above the context
        lea     rax, [rip + 1f]
        push    rax                             # resume address
        push    rbp                             # frame pointer
        sub     rsp, 16 + PADDING               # tag, previous
        mov     rax, qword ptr fs:sjlj_v1_thread_head@tpoff
        lea     rcx, [rsp + PADDING]
        mov     [rcx], rax
        mov     qword ptr fs:sjlj_v1_thread_head@tpoff, rcx
        call    leaf
        mov     rcx, [rsp + PADDING]
        mov     qword ptr fs:sjlj_v1_thread_head@tpoff, rcx
        inc     rax
        .if !FRAMED
        add     rsp, 80 + PADDING
        .endif
        leave_and_return
1:      pop     r15
        pop     r14
        pop     r13
        pop     r12
        pop     rbx
        leave_and_return
        .size   guarded, . - guarded

        .section .note.GNU-stack, "", @progbits
