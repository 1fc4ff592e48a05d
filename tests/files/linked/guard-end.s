// The end of the pages that guard-start.s protects.

    .text
    .balign 4096
    .globl guard_end
    .hidden guard_end
guard_end:
    udf #0

    .section .note.GNU-stack, "", %progbits
