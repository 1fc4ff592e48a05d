// Turns on branch target identification for the code linked between this file and guard-end.s.
// The loader would do so only if every object asked for it, and Debian's start files do not.

    .text
    .balign 4096
guard:
    adr x0, guard_start
    adrp x1, guard_end
    sub x1, x1, x0
    mov x2, #0x15 // PROT_READ | PROT_EXEC | PROT_BTI
    b mprotect

    .balign 4096
guard_start:

    .section .init_array, "aw"
    .balign 8
    .quad guard

    .section .note.GNU-stack, "", %progbits
