// The assembly half of sentinels.c.

#define INTEGERS x19, x20, x21, x22, x23, x24, x25, x26, x27, x28, x29
#define FLOATS d8, d9, d10, d11, d12, d13, d14, d15

#ifdef __APPLE__
#define call_with_sentinels _call_with_sentinels
#define overwrite_and_throw _overwrite_and_throw
#define sentinel_words _sentinel_words
#define sjlj_throw _sjlj_throw
#endif

// Exchanges every callee-saved register with the words at x3.
.macro exchange
    .set words, 0
    .irp register, INTEGERS, FLOATS
    ldr x9, [x3, 8 * words]
    str \register, [x3, 8 * words]
    str x9, [sp]
    ldr \register, [sp]
    .set words, words + 1
    .endr
.endm

    .text
    .balign 4
    .globl call_with_sentinels, overwrite_and_throw, sentinel_words
call_with_sentinels:
    sub sp, sp, 32
    stp x3, x30, [sp, 16]
    exchange
    blr x2
    ldp x3, x30, [sp, 16]
    exchange
    add sp, sp, 32
    ret

overwrite_and_throw:
    .irp register, INTEGERS
#ifdef WALK_MODEL
    // A walk finds the caller through the frame pointer, which this function has not saved.
    .ifnc \register, x29
    mov \register, -1
    .endif
#else
    mov \register, -1
#endif
    .endr
    .irp register, FLOATS
    fmov \register, x19
    .endr
    mov x1, x0
    mov w0, 1
    b sjlj_throw

    .data
    .balign 8
sentinel_words:
    .quad words

#ifdef __ELF__
    .section .note.GNU-stack, "", %progbits
#endif
