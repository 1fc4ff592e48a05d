/* Walks Mach-O code with LLVM's libunwind, from the registers that Linux gives a signal handler. */

#include <libunwind.h>

extern const char _mh_execute_header[];

/* Compilers describe only calls in Mach-O, so walks start only in the ranges that this variable lists. */
static int is_own_code(uintptr_t pc) {
    uintptr_t offset = pc - (uintptr_t)_mh_execute_header;
    for (char *next = getenv("OWN_CODE"); *next;) {
        uintptr_t start = strtoull(next, &next, 10), end = strtoull(next, &next, 10);
        if (start <= offset && offset < end)
            return 1;
    }
    return 0;
}

#ifdef __x86_64__
#define FRAME_POINTER UNW_X86_64_RBP

static void load(unw_cursor_t *cursor, const greg_t *registers) {
    static const int IN_DWARF_ORDER[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP,
                                         REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    for (int i = 0; i < 16; i++)
        unw_set_reg(cursor, i, registers[IN_DWARF_ORDER[i]]);
}

#else
#define FRAME_POINTER UNW_AARCH64_FP

static void load(unw_cursor_t *cursor, const mcontext_t *machine) {
    for (int i = 0; i < 31; i++)
        unw_set_reg(cursor, i, machine->regs[i]);
    unw_set_reg(cursor, UNW_REG_SP, machine->sp);
}
#endif

static uintptr_t get(unw_cursor_t *cursor, int number) {
    unw_word_t value;
    CHECK(unw_get_reg(cursor, number, &value) == 0);
    return value;
}

FRAME static void walk_from(uintptr_t pc, const void *registers) {
    if (!is_own_code(pc))
        return;
    unw_context_t context;
    unw_cursor_t cursor;
    CHECK(unw_getcontext(&context) == 0 && unw_init_local(&cursor, &context) == 0);

    /* libunwind takes any address for a return address, and so follows the rules of the byte before it.
     * To have those of `pc`, this frame is given a record that returns one byte further on. */
    uintptr_t frame[32] = {[31] = pc + 1};
    unw_set_reg(&cursor, FRAME_POINTER, (uintptr_t)&frame[30]);
    unw_step(&cursor);
    CHECK(get(&cursor, UNW_REG_IP) == pc + 1);
    load(&cursor, registers);

    struct walk walk = {0};
    for (int depth = 0; depth < 64 && !walk.reached_main && unw_step(&cursor) > 0; depth++) {
        if (get(&cursor, UNW_REG_IP) == into_drive) {
            walk.passed_drive = 1;
            walk.registers[0] = get(&cursor, UNW_REG_SP);
            for (size_t i = 0; i < sizeof CALLEE_SAVED / sizeof *CALLEE_SAVED; i++)
                walk.registers[1 + i] = get(&cursor, CALLEE_SAVED[i]);
        }
        walk.reached_main = get(&cursor, UNW_REG_IP) == into_main;
    }
    judge(&walk, pc - (uintptr_t)_mh_execute_header);
}
