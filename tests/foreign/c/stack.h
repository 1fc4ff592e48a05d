/* Builds a stack from a string, a frame for each character, and records what runs on the way out.
 *
 *   c  clang's C with a cleanup          k  a generated cleanup         K  the same, direct model
 *   1  a generated handler for tag 1     a  a generated catch-all       I  like 1, direct model
 *   f  a filter that allows tag 1        t  sjlj_try                    x  `extra_frame`
 *
 * A cleanup or handler notes its character when it runs. The innermost frame calls `bottom`. */

#include "check.h"

#ifdef __cplusplus
extern "C" {
#endif
try_fn direct_catch_one;
cleanup_fn direct_with_cleanup;
#ifdef __cplusplus
}
#endif

static void (*bottom)(void);
static body_fn *extra_frame;
static sjlj_exception caught;

static void descend(void *frames);
static void note_frame(void *frame) { note(*(char *)frame); }
static void leave_scope(char **frame) { note(**frame); }

FRAME static void with_c_cleanup(char *frames) {
    __attribute__((cleanup(leave_scope), unused)) char *scope = frames;
    descend(frames + 1);
}

static void attempt(try_fn *catcher, char *frames) {
    if (catcher(descend, frames + 1, &caught)) note(*frames);
}

static void descend(void *argument) {
    char *frames = (char *)argument;
    switch (*frames) {
    case 'c': with_c_cleanup(frames); break;
    case 'k': with_cleanup(descend, frames + 1, note_frame, frames); break;
    case 'K': direct_with_cleanup(descend, frames + 1, note_frame, frames); break;
    case '1': attempt(catch_one, frames); break;
    case 'I': attempt(direct_catch_one, frames); break;
    case 'a': attempt(catch_all, frames); break;
    case 'f': attempt(catch_all_but_one, frames); break;
    case 't': attempt(sjlj_try, frames); break;
    case 'x': extra_frame(frames + 1); break;
    default: bottom();
    }
}

/* Whether running `innermost` inside `frames` gives exactly these events. */
static int gives(const char *frames, void (*innermost)(void), const char *events) {
    bottom = innermost;
    memset(&caught, 0, sizeof caught);
    descend((void *)frames);
    return traced(events) && chain_is_empty();
}

static inline void throw_one(void) { sjlj_throw(1, 11, UINTPTR_MAX); }
static inline void throw_two(void) { throw_from_clif(2, 21, 22); }

/* An exception of another language. It notes 'd' when it is deleted. */
static sjlj_unwind_exception *foreign;

static inline void free_foreign(sjlj_unwind_reason reason, sjlj_unwind_exception *exception) {
    CHECK(reason == SJLJ_URC_FOREIGN_EXCEPTION_CAUGHT && exception == foreign);
    note('d');
    free(exception);
}

static inline sjlj_unwind_exception *new_foreign(void) {
    foreign = (sjlj_unwind_exception *)calloc(1, sizeof *foreign);
    foreign->exception_class = 0x4f54484552;
    foreign->exception_cleanup = free_foreign;
    return foreign;
}

/* Notes 'e' if there is no handler. */
static inline void raise_foreign(void) {
    CHECK(_Unwind_SjLj_RaiseException(new_foreign()) == SJLJ_URC_END_OF_STACK);
    note('e');
}
