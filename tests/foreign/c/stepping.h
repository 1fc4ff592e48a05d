/* How each system stops after every instruction, and walks the stack from there. */

#ifdef __x86_64__
#define TRAP_FLAG 0x100
#define START_STEPPING() __asm__ volatile("int3" ::: "memory")
#endif

#ifdef _WIN32
#include <windows.h>

static LONG CALLBACK on_step(EXCEPTION_POINTERS *exception) {
    CONTEXT *stopped = exception->ContextRecord, frame;
    DWORD code = exception->ExceptionRecord->ExceptionCode;
    if (code != EXCEPTION_BREAKPOINT && code != EXCEPTION_SINGLE_STEP)
        return EXCEPTION_CONTINUE_SEARCH;
    stopped->Rip += code == EXCEPTION_BREAKPOINT;
    stopped->EFlags &= ~TRAP_FLAG;
    if (!is_stepping)
        return EXCEPTION_CONTINUE_EXECUTION;

    struct walk walk = {0};
    frame = *stopped;
    for (int depth = 0; depth < 64 && frame.Rip && !walk.reached_main; depth++) {
        DWORD64 image, establisher;
        void *data;
        RUNTIME_FUNCTION *piece = RtlLookupFunctionEntry(frame.Rip, &image, NULL);
        if (piece) {
            RtlVirtualUnwind(0, image, frame.Rip, piece, &frame, &data, &establisher, NULL);
        } else {
            frame.Rip = *(DWORD64 *)frame.Rsp;
            frame.Rsp += 8;
        }
        if (frame.Rip == into_drive) {
            walk = (struct walk){0, 1, {frame.Rsp, frame.Rbp, frame.Rbx, frame.Rsi, frame.Rdi, frame.R12,
                                        frame.R13, frame.R14, frame.R15}};
        }
        walk.reached_main = frame.Rip == into_main;
    }
    judge(&walk, stopped->Rip);
    stopped->EFlags |= TRAP_FLAG;
    return EXCEPTION_CONTINUE_EXECUTION;
}

static void prepare_to_step(void) { AddVectoredExceptionHandler(1, on_step); }

#else
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unwind.h>

#if defined(__x86_64__)
static const int CALLEE_SAVED[] = {3, 6, 12, 13, 14, 15};
#elif defined(__aarch64__)
static const int CALLEE_SAVED[] = {19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29};
#else
static const int CALLEE_SAVED[] = {8, 9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27};
#endif

#ifdef __APPLE__
#include "stepping_macos.h"
#else
static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *argument) {
    struct walk *walk = argument;
    if (_Unwind_GetIP(frame) == into_drive) {
        walk->passed_drive = 1;
        walk->registers[0] = _Unwind_GetCFA(frame);
        for (size_t i = 0; i < sizeof CALLEE_SAVED / sizeof *CALLEE_SAVED; i++)
            walk->registers[1 + i] = _Unwind_GetGR(frame, CALLEE_SAVED[i]);
    }
    walk->reached_main = _Unwind_GetIP(frame) == into_main;
    return walk->reached_main ? _URC_END_OF_STACK : _URC_NO_REASON;
}

static void walk_from(uintptr_t pc, const void *registers) {
    (void)registers;
#ifdef __riscv
    /* The C library has no unwind rules for this function, which calls nothing. */
    extern char __tls_get_addr[];
    if (pc - (uintptr_t)__tls_get_addr < 24)
        return;
#endif
    struct walk walk = {0};
    _Unwind_Backtrace(visit, &walk);
    judge(&walk, pc);
}
#endif

#ifdef __x86_64__
static void on_step(int signal, siginfo_t *info, void *argument) {
    greg_t *registers = ((ucontext_t *)argument)->uc_mcontext.gregs;
    (void)signal, (void)info;
    registers[REG_EFL] &= ~TRAP_FLAG;
    if (is_stepping) {
        /* A signal may overwrite all that is below the red zone. */
        memset((char *)registers[REG_RSP] - 128 - 512, 0x55, 512);
        walk_from(registers[REG_RIP], registers);
        registers[REG_EFL] |= TRAP_FLAG;
    }
}

#else
/* These have no trap flag, so a breakpoint goes on each instruction that can come next. */

static int64_t field(uint32_t word, int low, int bits) { return word >> low & ((1u << bits) - 1); }
static int64_t with_sign(int64_t value, int bits) { return value - (value >> (bits - 1) << bits); }

#ifdef __aarch64__
typedef uint32_t unit;
#define BREAKPOINT 0xd4200000
#define START_STEPPING() __asm__ volatile("brk 0" ::: "memory")
#define PC(machine) (machine)->pc

/* The instruction goes on at the result or at `next`, which may be the same. */
static uintptr_t target(const mcontext_t *machine, uintptr_t *next) {
    uint32_t word = *(unit *)machine->pc;
    *next = machine->pc + 4;
    if ((word & 0x7c000000) == 0x14000000) /* b, bl */
        return *next = machine->pc + 4 * with_sign(field(word, 0, 26), 26);
    if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) /* b.cond, cbz */
        return machine->pc + 4 * with_sign(field(word, 5, 19), 19);
    if ((word & 0x7e000000) == 0x36000000) /* tbz */
        return machine->pc + 4 * with_sign(field(word, 5, 14), 14);
    if ((word & 0xfffffbff) == 0xd65f0bff) /* retaa, whose address is signed */
        return *next = machine->regs[30] & 0xffffffffffff;
    if ((word & 0xfe000000) == 0xd6000000) /* br, blr, ret */
        *next = machine->regs[field(word, 5, 5)];
    return *next;
}

#else
typedef uint16_t unit;
#define BREAKPOINT 0x9002
#define START_STEPPING() __asm__ volatile("c.ebreak" ::: "memory")
#define PC(machine) (machine)->__gregs[REG_PC]

static uintptr_t target(const mcontext_t *machine, uintptr_t *next) {
    uintptr_t pc = PC(machine);
    uint32_t w = *(unit *)pc;
    if ((w & 3) != 3) {
        *next = pc + 2;
        if ((w & 0xc003) == 0xc001) /* c.beqz */
            return pc + with_sign(field(w, 12, 1) << 8 | field(w, 10, 2) << 3 | field(w, 5, 2) << 6 |
                                  field(w, 3, 2) << 1 | field(w, 2, 1) << 5, 9);
        if ((w & 0xe003) == 0xa001) /* c.j */
            *next = pc + with_sign(field(w, 12, 1) << 11 | field(w, 11, 1) << 4 | field(w, 9, 2) << 8 |
                                   field(w, 8, 1) << 10 | field(w, 7, 1) << 6 | field(w, 6, 1) << 7 |
                                   field(w, 3, 3) << 1 | field(w, 2, 1) << 5, 12);
        if ((w & 0xe07f) == 0x8002) /* c.jr, c.jalr */
            *next = machine->__gregs[field(w, 7, 5)];
        return *next;
    }
    w |= (uint32_t)((unit *)pc)[1] << 16;
    *next = pc + 4;
    if ((w & 0x7f) == 0x63) /* a branch */
        return pc + with_sign(field(w, 31, 1) << 12 | field(w, 25, 6) << 5 | field(w, 8, 4) << 1 |
                              field(w, 7, 1) << 11, 13);
    if ((w & 0x7f) == 0x6f) /* jal */
        *next = pc + with_sign(field(w, 31, 1) << 20 | field(w, 21, 10) << 1 | field(w, 20, 1) << 11 |
                               field(w, 12, 8) << 12, 21);
    if ((w & 0x7f) == 0x67) /* jalr */
        *next = machine->__gregs[field(w, 15, 5)] + with_sign(field(w, 20, 12), 12);
    return *next;
}
#endif

static struct {
    unit *place, was;
} breakpoints[2];
static int breakpoint_count;

static void patch(unit *place, unit value) {
    mprotect((void *)((uintptr_t)place & -4096), 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    *place = value;
    __builtin___clear_cache((char *)place, (char *)(place + 1));
}

static void on_step(int signal, siginfo_t *info, void *argument) {
    mcontext_t *machine = &((ucontext_t *)argument)->uc_mcontext;
    (void)signal, (void)info;
    if (breakpoint_count == 0)
        PC(machine) += sizeof(unit);
    for (; breakpoint_count > 0; breakpoint_count--)
        patch(breakpoints[breakpoint_count - 1].place, breakpoints[breakpoint_count - 1].was);
    if (!is_stepping)
        return;
    walk_from(PC(machine), machine);
    uintptr_t places[2];
    places[1] = target(machine, &places[0]);
    for (int i = 0; i < 2; i++) {
        breakpoints[breakpoint_count].place = (unit *)places[i];
        breakpoints[breakpoint_count++].was = *(unit *)places[i];
        patch((unit *)places[i], BREAKPOINT);
    }
}
#endif

static void prepare_to_step(void) {
    static char stack[1 << 18];
    struct sigaction action = {.sa_sigaction = on_step, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
    CHECK(sigaction(SIGTRAP, &action, NULL) == 0);
}
#endif
