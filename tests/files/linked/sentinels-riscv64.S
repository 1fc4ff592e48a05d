// The assembly half of sentinels.c.

#define NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11

// Exchanges sN with word N at a3, and fsN with word 12 + N.
.macro exchange
    .irp n, NUMBERS
    ld t0, 8 * \n(a3)
    sd s\n, 8 * \n(a3)
    mv s\n, t0
    fld ft0, 96 + 8 * \n(a3)
    fsd fs\n, 96 + 8 * \n(a3)
    fmv.d fs\n, ft0
    .endr
.endm

    .text
    .globl call_with_sentinels, overwrite_and_throw, sentinel_words
call_with_sentinels:
    addi sp, sp, -16
    sd ra, 0(sp)
    sd a3, 8(sp)
    exchange
    jalr a2
    ld ra, 0(sp)
    ld a3, 8(sp)
    exchange
    addi sp, sp, 16
    ret

overwrite_and_throw:
    .irp n, NUMBERS
    li s\n, -1
    fmv.d.x fs\n, s\n
    .endr
    mv a1, a0
    li a0, 1
    tail sjlj_throw

    .data
    .balign 8
sentinel_words:
    .quad 24

    .section .note.GNU-stack, "", @progbits
