// The function in a thread-local's descriptor, whose third word is the variable's offset.
//
// It destroys every register that dyld's can:
//
//            always                at a thread's first access, which allocates
//   x86-64   rax, the flags        xmm8 to xmm15, where the processor has no `xsave`
//   arm64    x0, x16, x17          the flags, v16 to v31, the high halves of v8 to v15
//
// That first access also needs an aligned stack, so here every access does.

    .text
    .globl tlv_get_addr
tlv_get_addr:
#ifdef __x86_64__
    lea 8(%rsp), %rax
    test $15, %al
    jz 1f
    ud2
1:  mov %fs:thread_variables@tpoff, %rax
    test %rax, %rax
    jz 2f
    add 16(%rdi), %rax
    ret

2:  .irp register, rdi, rsi, rdx, rcx, r8, r9, r10, r11
    push %\register
    .endr
    sub $136, %rsp
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movaps %xmm\n, 16 * \n(%rsp)
    .endr
    call allocate_thread_variables
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movaps 16 * \n(%rsp), %xmm\n
    .endr
    add $136, %rsp
    .irp register, r11, r10, r9, r8, rcx, rdx, rsi, rdi
    pop %\register
    .endr
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    pcmpeqd %xmm\n, %xmm\n
    .endr
    jmp 1b
#else
1:  mrs x17, tpidr_el0
    add x17, x17, :tprel_hi12:thread_variables
    add x17, x17, :tprel_lo12_nc:thread_variables
    ldr x17, [x17]
    cbz x17, 2f
    ldr x16, [x0, 16]
    add x0, x17, x16
    ret

2:  .irp register, x0, x1, x2, x3, x4, x5, x6, x7, x8, x9, x10, x11, x12, x13, x14, x15, x30, q0, q1, q2, q3, q4, q5, q6, q7
    str \register, [sp, -16]!
    .endr
    bl allocate_thread_variables
    .irp register, q7, q6, q5, q4, q3, q2, q1, q0, x30, x15, x14, x13, x12, x11, x10, x9, x8, x7, x6, x5, x4, x3, x2, x1, x0
    ldr \register, [sp], 16
    .endr
    mov x16, -1
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
    mov v\n\().d[1], x16
    .endr
    .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    dup v\n\().2d, x16
    .endr
    b 1b
#endif

    .section .note.GNU-stack, "", %progbits
