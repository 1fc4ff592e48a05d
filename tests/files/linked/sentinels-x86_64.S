// The assembly half of sentinels.c, for the System V and Windows conventions.

#ifdef _WIN32
#define INTEGERS rbx, rbp, r12, r13, r14, r15, rsi, rdi
#define VECTORS xmm6, xmm7, xmm8, xmm9, xmm10, xmm11, xmm12, xmm13, xmm14, xmm15
#define ARG0 rcx
#define ARG1 rdx
#define ARG2 r8
#define ARG3 r9
#else
#define INTEGERS rbx, rbp, r12, r13, r14, r15
#define ARG0 rdi
#define ARG1 rsi
#define ARG2 rdx
#define ARG3 rcx
#endif

#ifdef __APPLE__
#define call_with_sentinels _call_with_sentinels
#define overwrite_and_throw _overwrite_and_throw
#define sentinel_words _sentinel_words
#define sjlj_throw _sjlj_throw
#endif

// Exchanges every callee-saved register with the words at r10.
.macro exchange
    .set words, 0
    .irp register, INTEGERS
    xchg %\register, 8 * words(%r10)
    .set words, words + 1
    .endr
#ifdef VECTORS
    .irp register, VECTORS
    movups 8 * words(%r10), %xmm5
    movups %\register, 8 * words(%r10)
    movaps %xmm5, %\register
    .set words, words + 2
    .endr
#endif
.endm

    .text
    .globl call_with_sentinels, overwrite_and_throw, sentinel_words
call_with_sentinels:
    push %ARG3
    sub $32, %rsp
    mov %ARG3, %r10
    exchange
    call *%ARG2
    add $32, %rsp
    pop %r10
    exchange
    ret

overwrite_and_throw:
    .irp register, INTEGERS
#ifdef WALK_MODEL
    // A walk finds the caller through the frame pointer, which this function has not saved.
    .ifnc \register, rbp
    mov $-1, %\register
    .endif
#else
    mov $-1, %\register
#endif
    .endr
#ifdef VECTORS
    .irp register, VECTORS
    pcmpeqd %\register, %\register
    .endr
#endif
    mov %ARG0, %ARG1
    mov $1, %ARG0
    jmp sjlj_throw

    .data
sentinel_words:
    .quad words

#ifdef __ELF__
    .section .note.GNU-stack, "", @progbits
#endif
