/* Two personality routines written against sjlj.h: one reads the tables itself and matches
 * type-info symbols by inheritance; the other, on the functions of frames.clif, wraps the default. */

#include "check.h"

struct class {
    const struct class *parent;
};

const struct class error = {NULL}, io_error = {&error}, not_found = {&io_error}, interrupt = {NULL};

uint64_t catch_typed(body_fn *body, void *argument);

/* These tables are small enough for every LEB128 number to be one byte. */
static int small_unsigned(const uint8_t **at) {
    CHECK(**at < 0x80);
    return *(*at)++;
}

static int small_signed(const uint8_t **at) { return (small_unsigned(at) ^ 0x40) - 0x40; }

static const struct class *type_entry(const uint8_t *types, uint8_t encoding, int id) {
    const struct class *type;
    CHECK(encoding == 0);
    memcpy(&type, types - id * sizeof type, sizeof type);
    return type;
}

/* An exception's second word is its class. */
sjlj_unwind_reason by_class(int version, int actions, uint64_t exception_class, sjlj_unwind_exception *exception,
                            sjlj_unwind_context *context) {
    sjlj_exception thrown;
    CHECK(version == 1 && exception_class == exception->exception_class);
    CHECK(sjlj_unwind_get_exception(exception, &thrown) == 1);
    note(actions & SJLJ_UA_SEARCH_PHASE ? 's' : actions & SJLJ_UA_HANDLER_FRAME ? 'h' : 'p');

    const uint8_t *at = sjlj_unwind_get_lsda(context) + 1;
    uint8_t encoding = *at++;
    int to_types = small_unsigned(&at);
    const uint8_t *types = at++ + to_types;
    int to_actions = small_unsigned(&at);
    const uint8_t *action = at + to_actions;
    at += 2 * (sjlj_unwind_get_ip(context) - 2);
    int pad = small_unsigned(&at);
    action += small_unsigned(&at) - 1;

    for (;;) {
        int id = small_signed(&action);
        for (const struct class *c = (const struct class *)thrown.payload[1]; c; c = c->parent) {
            if (c != type_entry(types, encoding, id)) continue;
            if (actions & SJLJ_UA_SEARCH_PHASE) return SJLJ_URC_HANDLER_FOUND;
            sjlj_unwind_set_gr(context, 0, (uintptr_t)exception);
            sjlj_unwind_set_gr(context, 1, id);
            sjlj_unwind_set_ip(context, pad + 1);
            CHECK(sjlj_unwind_get_gr(context, 0) == (uintptr_t)exception);
            CHECK(sjlj_unwind_get_gr(context, 1) == (uintptr_t)id);
            return SJLJ_URC_INSTALL_CONTEXT;
        }
        int next = small_signed(&action);
        if (next == 0) return SJLJ_URC_CONTINUE_UNWIND;
        action += next - 1;
    }
}

sjlj_unwind_reason wrapper(int version, int actions, uint64_t exception_class, sjlj_unwind_exception *exception,
                           sjlj_unwind_context *context) {
    sjlj_unwind_reason reason = sjlj_v1_personality(version, actions, exception_class, exception, context);
    if (reason == SJLJ_URC_HANDLER_FOUND) note('F');
    if (reason == SJLJ_URC_INSTALL_CONTEXT) note('I');
    return reason;
}

static void thrower(void *class) { sjlj_throw(5, 7, (uintptr_t)class); }
static void clean(void *unused) { (void)unused, note('c'); }
static void cleaning(void *class) { with_cleanup(thrower, class, clean, NULL); }
static void typed(void *class) { catch_typed(cleaning, class); }

int main(void) {
    sjlj_exception e;
    CHECK(catch_typed(thrower, (void *)&io_error) == 1007 && traced("sh"));
    CHECK(catch_typed(thrower, (void *)&error) == 2007 && traced("sh"));
    CHECK(catch_typed(cleaning, (void *)&not_found) == 1007 && traced("sIch"));
    CHECK(catch_all(typed, (void *)&interrupt, &e) && is(e, 5, 7, (uintptr_t)&interrupt) && traced("sFIcpI"));
    CHECK(chain_is_empty());
}
