/* The C interface of cranelift-sjlj's runtime. Licence: Apache-2.0 WITH LLVM-exception.
 *
 * A throw is a jump: the frames it leaves run nothing, as with longjmp. They must hold no lock, no
 * memory to free and no C++ object with a destructor, unless they were compiled for SjLj exceptions
 * and the program uses the personality model. */

#ifndef CRANELIFT_SJLJ_H
#define CRANELIFT_SJLJ_H

#include <stdint.h>

#ifdef __cplusplus
#define SJLJ_NORETURN [[noreturn]]
#define SJLJ_ALIGNED_16 alignas(16)
extern "C" {
#else
#define SJLJ_NORETURN _Noreturn
#define SJLJ_ALIGNED_16 _Alignas(16)
#endif

/* Zero is an ordinary value for all three fields. */
typedef struct sjlj_exception {
    uint32_t tag;
    uintptr_t payload[2];
} sjlj_exception;

/* The frames that are inside a try. All zero bytes make an empty chain. */
typedef struct sjlj_chain {
    uintptr_t head;
} sjlj_chain;

/* Throws on the current chain: the thread's, or the global one in a program compiled for that. */
SJLJ_NORETURN void sjlj_throw(uint32_t tag, uintptr_t exn0, uintptr_t exn1);

/* Calls body(argument). Returns 0 if it returns; if it throws, fills *caught and returns 1. */
int sjlj_try(void (*body)(void *), void *argument, sjlj_exception *caught);

/* The same, for a chain kept in a vmctx or behind the pinned register. */
SJLJ_NORETURN void sjlj_throw_on(sjlj_chain *chain, uint32_t tag, uintptr_t exn0, uintptr_t exn1);
int sjlj_try_on(sjlj_chain *chain, void (*body)(void *), void *argument, sjlj_exception *caught);

/* The chain of code compiled for a plain global. An emitted runtime has it if emitted for that. */
extern sjlj_chain sjlj_v1_global_head;

/* Exchanges the current chain with *parked. Give each fiber a chain, and call this just before
 * resuming the fiber and again when it has yielded or finished. */
void sjlj_swap_chain(sjlj_chain *parked);

/* Hooks are shared by all threads. Each setter returns the old hook; NULL is the default. A hook
 * may throw: the new exception replaces the old one and runs the hooks again. */
typedef void (*sjlj_throw_hook)(const sjlj_exception *exception);
typedef void (*sjlj_jump_hook)(const sjlj_exception *exception, const void *frame);

/* Runs at every throw and rethrow, with the thrower's frames still on the stack. */
sjlj_throw_hook sjlj_set_throw_hook(sjlj_throw_hook hook);

/* Runs before every jump; one throw may jump several times. `frame` is the stack pointer of the
 * frame about to be resumed: everything on that stack below it is about to vanish, and nothing at or
 * above it is. Arguments passed on the stack lie in the caller's frame, so compare a local's address. */
sjlj_jump_hook sjlj_set_jump_hook(sjlj_jump_hook hook);

/* Runs when no handler exists. If it returns, the runtime prints the tag and aborts. */
sjlj_throw_hook sjlj_set_uncaught_hook(sjlj_throw_hook hook);

/* Stack overflow and interrupts, for code that calls the intrinsic sjlj_poll. An emitted runtime has
 * these if it was emitted with a poll word (`--poll-word`), or into an object that polls. */

/* What a poll compares the stack pointer with. All zero bytes make one whose polls do nothing. */
typedef struct sjlj_poll_word {
    uintptr_t private_[2];
} sjlj_poll_word;

/* The running thread's word, and that of code compiled for a plain global. */
sjlj_poll_word *sjlj_thread_poll_word(void);
extern sjlj_poll_word sjlj_v1_global_poll_word;

enum { SJLJ_STOP_OVERFLOW = 1, SJLJ_STOP_INTERRUPT = 2 };

/* Fills *exception and returns 1 to have the poll throw it; it must not throw by itself, or yield.
 * After 0, an interrupted program goes on, and one that has overflowed aborts. No interrupt arrives
 * while a handler runs, and no overflow while it makes the exception for one. */
typedef int (*sjlj_stop_handler)(void *data, int stop, sjlj_exception *exception);

/* How deep one stack may grow, and the target of interrupts for the code on it. Start from zero bytes.
 * The stack overflows `headroom` bytes above `low`. The cleanups of an overflow can use a quarter of
 * those; half must hold the largest frame together with the deepest helper, hook or handler. */
typedef struct sjlj_limit {
    const void *low;
    uintptr_t headroom;
    sjlj_stop_handler handler;
    void *data;
    uintptr_t private_[7];
} sjlj_limit;

/* Sets `low` and `headroom` for the running thread's stack. Returns 0 if the system does not say. */
int sjlj_limit_for_thread(sjlj_limit *limit);

/* Between these two, polls of the word use the limit, and neither may move. Limits nest, and are left
 * in reverse order on the thread that entered them: enter a fiber's just before resuming the fiber, and
 * leave it when that has yielded or finished. Interrupts of the outer ones still arrive. */
void sjlj_enter_limit(sjlj_limit *limit, sjlj_poll_word *word);
void sjlj_leave_limit(sjlj_limit *limit);

/* Makes a poll call the limit's handler. Any thread or signal handler may call this at any time. The
 * interrupt waits until the limit is entered and some code polls; several that wait count as one. */
void sjlj_interrupt(sjlj_limit *limit);

/* Withdraws an interrupt that still waits. Returns 1 if there was one. */
int sjlj_cancel_interrupt(sjlj_limit *limit);

/* Says whether interrupts are to wait while the word's innermost limit runs. Returns the old setting. */
int sjlj_hold_interrupts(sjlj_poll_word *word, int hold);

/* The personality model's unwinder follows the Itanium C++ ABI, level I. These declarations stand
 * in for <unwind.h>, whose accessors belong to another unwinder and must not be given our contexts.
 * Define SJLJ_NO_UNWIND_ENTRY_POINTS if that header declares the _Unwind_SjLj_ functions already. */

typedef enum sjlj_unwind_reason {
    SJLJ_URC_NO_REASON = 0,
    SJLJ_URC_FOREIGN_EXCEPTION_CAUGHT = 1,
    SJLJ_URC_FATAL_PHASE2_ERROR = 2,
    SJLJ_URC_FATAL_PHASE1_ERROR = 3,
    SJLJ_URC_END_OF_STACK = 5,
    SJLJ_URC_HANDLER_FOUND = 6,
    SJLJ_URC_INSTALL_CONTEXT = 7,
    SJLJ_URC_CONTINUE_UNWIND = 8
} sjlj_unwind_reason;

enum {
    SJLJ_UA_SEARCH_PHASE = 1,
    SJLJ_UA_CLEANUP_PHASE = 2,
    SJLJ_UA_HANDLER_FRAME = 4,
    SJLJ_UA_FORCE_UNWIND = 8,
    SJLJ_UA_END_OF_STACK = 16
};

typedef struct sjlj_unwind_context sjlj_unwind_context;

typedef struct sjlj_unwind_exception {
    SJLJ_ALIGNED_16 uint64_t exception_class;
    void (*exception_cleanup)(sjlj_unwind_reason reason, struct sjlj_unwind_exception *exception);
    uintptr_t private_1, private_2;
} sjlj_unwind_exception;

typedef sjlj_unwind_reason (*sjlj_personality)(int version, int actions, uint64_t exception_class,
                                               sjlj_unwind_exception *exception,
                                               sjlj_unwind_context *context);

/* `context` is NULL with SJLJ_UA_END_OF_STACK. The function is not asked about direct-model frames
 * or sjlj_try, which see a forced unwind as a foreign exception. */
typedef sjlj_unwind_reason (*sjlj_unwind_stop)(int version, int actions, uint64_t exception_class,
                                               sjlj_unwind_exception *exception,
                                               sjlj_unwind_context *context, void *argument);

/* A handler sees an exception of another class as this tag, a pointer to its header and this mark.
 * Throwing the three again rethrows it; a handler that keeps it must end it with
 * sjlj_unwind_delete_exception, and in no other way. After either, and if no handler ever received
 * them, the three words are an ordinary exception. */
#define SJLJ_FOREIGN_TAG UINT32_MAX
#define SJLJ_FOREIGN_MARK UINT64_C(0x534A4C4A4652474E)

#ifndef SJLJ_NO_UNWIND_ENTRY_POINTS
/* These three return only if there is no handler, or on an error. */
sjlj_unwind_reason _Unwind_SjLj_RaiseException(sjlj_unwind_exception *exception);
sjlj_unwind_reason _Unwind_SjLj_Resume_or_Rethrow(sjlj_unwind_exception *exception);
sjlj_unwind_reason _Unwind_SjLj_ForcedUnwind(sjlj_unwind_exception *exception, sjlj_unwind_stop stop,
                                             void *argument);
/* Continues the second phase after a cleanup. */
SJLJ_NORETURN void _Unwind_SjLj_Resume(sjlj_unwind_exception *exception);
#endif

void sjlj_unwind_delete_exception(sjlj_unwind_exception *exception);

/* Fills *out with what handlers see of the exception. Returns 1 if sjlj_throw made it, else 0. */
int sjlj_unwind_get_exception(const sjlj_unwind_exception *exception, sjlj_exception *out);

/* The call site plus one: 0 for no action, 1 for terminate, n + 1 for row n of the table. */
intptr_t sjlj_unwind_get_ip(const sjlj_unwind_context *context);
/* Chooses the landing pad: pass the row's dispatch index plus one. */
void sjlj_unwind_set_ip(sjlj_unwind_context *context, intptr_t ip);
/* Register 0 is the exception's header and register 1 the selector. Set both before installing. */
uintptr_t sjlj_unwind_get_gr(const sjlj_unwind_context *context, int index);
void sjlj_unwind_set_gr(sjlj_unwind_context *context, int index, uintptr_t value);
const uint8_t *sjlj_unwind_get_lsda(const sjlj_unwind_context *context);
/* The frame's stack pointer. */
uintptr_t sjlj_unwind_get_cfa(const sjlj_unwind_context *context);

/* The default personality, for routines that wrap it. */
sjlj_unwind_reason sjlj_v1_personality(int version, int actions, uint64_t exception_class,
                                       sjlj_unwind_exception *exception, sjlj_unwind_context *context);

#ifdef __cplusplus
}
#endif

#endif
