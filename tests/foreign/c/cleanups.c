/* Another unwinder runs the cleanups of cleanups.clif. With a function's name, it passes only that one. */

#include "passing.h"

#define CLEANING(f)                                                                                      \
    f(declared, "a") f(by_default, "a") f(flagged, "a") f(twice_flagged, "a") f(compared, "a")           \
    f(selected, "a") f(from_memory, "a") f(after_catch, "a") f(relayed, "a") f(past_catch_all, "a")      \
    f(past_filter, "a") f(under_catch_all, "a") f(in_a_row, "ab") f(nested, "ab") f(second_call, "a")    \
    f(with_stub, "a") f(with_room, "a") f(over_tail_call, "a") f(catching, "a")
#define PASSED(f) f(choosy, "") f(persistent, "") f(translating, "") f(wrapping, "") f(retagging, "") f(idle, "")
#define ABANDONING(f)                                                                                    \
    f(returns, "") f(may_return, "") f(is_displaced, "") f(looks_and_returns, "")                        \
    f(looks_and_may_return, "") f(looks_and_is_displaced, "") f(drops_a_word, "") f(changes_tag, "")     \
    f(changes_word, "")

#define DECLARE(name, steps) shape_fn name;
#define ROW(name, steps) {#name, name, steps},

static void throws(void *unused) { (void)unused, sjlj_throw(1, 0, 0); }

#ifdef __cplusplus
extern "C" {
#endif
CLEANING(DECLARE) PASSED(DECLARE) ABANDONING(DECLARE)

void step(uint64_t event) {
    if (event != 0) note((char)event);
}
void look(uint64_t word) { (void)word; }
void throws_with_other_values(void *unused) { with_other_values(throws, unused); }
#ifdef OWN_ROUTINE
sjlj_unwind_reason own_routine(int version, int actions, uint64_t exception_class, sjlj_unwind_exception *exception,
                               sjlj_unwind_context *context) {
    return sjlj_v1_personality(version, actions, exception_class, exception, context);
}
#endif
#ifdef __cplusplus
}
#endif

static const struct row {
    const char *name;
    shape_fn *shape;
    const char *steps;
} cleaning[] = {CLEANING(ROW)}, passed[] = {PASSED(ROW)}, abandoning[] = {ABANDONING(ROW)};
#define EACH(rows) for (row = rows; row < rows + sizeof rows / sizeof *rows; row++)

static const struct row *row;
static struct passage passage = {NULL, head};
static sjlj_exception e;
static uintptr_t below, above;

static void innermost(void *unused) {
    below = (uintptr_t)__builtin_frame_address(0);
    unwinds_with_other_values(unused);
}

/* It keeps nothing in registers, so those of `pass` are still there as the generated function starts. */
static void once(void *unused) { row->shape(innermost, unused); }

static void pass_and_throw(void *unused) {
    above = (uintptr_t)__builtin_frame_address(0);
    (void)unused, pass(&passage), sjlj_throw(1, 2, 3);
}
static void under_a_try(void *unused) { CHECK(catch_one(pass_and_throw, unused, &e) && is(e, 1, 2, 3)); }

static void check(body_fn *body, int times) {
    char expected[16] = "";
    while (times-- > 0) strcat(expected, row->steps);
    passage.body = body;
    expect_unwind(under_a_try, strcat(expected, "u"));
}

#ifndef _WIN32
static void through_try(void *unused) { catch_all(once, unused, &e), note('!'); }
static void twice(void *unused) { row->shape(through_try, unused); }

static int landings;

static void jumps(const sjlj_exception *exception, const void *frame) {
    if (exception->tag != UINT32_MAX) return;
    CHECK(below <= (uintptr_t)frame && (uintptr_t)frame < above && trace[0] == 0);
    landings++;
}

static void sees_throw(const sjlj_exception *exception) { CHECK(exception->tag != UINT32_MAX); }
#endif

int main(int count, char **arguments) {
    if (count > 1) {
        EACH(cleaning) if (strcmp(row->name, arguments[1]) == 0) check(once, 1);
        EACH(abandoning) if (strcmp(row->name, arguments[1]) == 0) check(once, 1);
        return 0;
    }
    EACH(passed) check(once, 1);
#ifndef _WIN32
    EACH(cleaning) check(once, 1), check(twice, 2);
    sjlj_set_jump_hook(jumps);
    sjlj_set_throw_hook(sees_throw);
    EACH(cleaning) check(once, 1);
    CHECK(landings == sizeof cleaning / sizeof *cleaning);
#endif
    CHECK(chain_is_empty());
}
