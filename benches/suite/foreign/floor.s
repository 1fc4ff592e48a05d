# The least that a try around one call can cost on x86-64: save the callee-saved registers, link a
# context, call, unlink. It replaces the generated `guarded`, and really catches what `leaf` throws.
# Nothing is restored on the normal path, because no callee-saved register changes there.

        .intel_syntax noprefix
        .text
        .p2align 6
        .globl  guarded
        .type   guarded, @function
guarded:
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
        sub     rsp, 24                         # previous, tag, and a word for alignment below
        mov     rax, qword ptr fs:sjlj_v1_thread_head@tpoff
        lea     rcx, [rsp + 8]
        mov     [rcx], rax
        mov     qword ptr fs:sjlj_v1_thread_head@tpoff, rcx
        call    leaf
        mov     rcx, [rsp + 8]
        mov     qword ptr fs:sjlj_v1_thread_head@tpoff, rcx
        add     rsp, 88
        inc     rax
        ret
1:      pop     r15
        pop     r14
        pop     r13
        pop     r12
        pop     rbx
        ret
        .size   guarded, . - guarded

        .section .note.GNU-stack, "", @progbits
