// `call_outermost`, which loader.h describes.

    .text
    .globl call_outermost
call_outermost:
#ifdef __x86_64__
    push %rbp
    xor %ebp, %ebp
    call *%rcx
    pop %rbp
    ret
#else
    stp x29, x30, [sp, -16]!
    mov x29, 0
    blr x3
    ldp x29, x30, [sp], 16
    ret
#endif

    .section .note.GNU-stack, "", %progbits
