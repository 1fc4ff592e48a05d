# The least that a try around one call can cost on x86-64: save the callee-saved registers, link a
# context, call, unlink. It replaces the generated `guarded`, and really catches what `leaf` throws.
# Nothing is restored on the normal path, because no callee-saved register changes there.
#
# START is where in a cache line it starts. FRAMED is 1 to add Cranelift's frame-pointer
# prologue and epilogue, less the `mov rsp, rbp` that no Cranelift peer keeps.

        .intel_syntax noprefix
        .set    FRAME, 88 - 8 * FRAMED          # a DirectContext, five registers, alignment

        .macro  leave_and_return
        add     rsp, FRAME
        .if FRAMED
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
        sub     rsp, FRAME                      # with a frame, pushes measure slower
        mov     [rsp + 40], rbx
        mov     [rsp + 48], r12
        mov     [rsp + 56], r13
        mov     [rsp + 64], r14
        mov     [rsp + 72], r15
        mov     rax, qword ptr fs:sjlj_v1_thread_head@tpoff
        mov     [rsp], rax
        mov     [rsp + 16], rbp
        lea     rax, [rip + 1f]
        mov     [rsp + 24], rax
        mov     [rsp + 32], rsp
        mov     qword ptr fs:sjlj_v1_thread_head@tpoff, rsp
        call    leaf
        mov     rcx, [rsp]
        mov     qword ptr fs:sjlj_v1_thread_head@tpoff, rcx
        inc     rax
        leave_and_return
1:      mov     rbx, [rsp + 40]
        mov     r12, [rsp + 48]
        mov     r13, [rsp + 56]
        mov     r14, [rsp + 64]
        mov     r15, [rsp + 72]
        leave_and_return
        .size   guarded, . - guarded

        .section .note.GNU-stack, "", @progbits
