/* The direct model's part of sjlj.h, among generated frames. This is both C and C++. */

#include "check.h"

/* Compiled code calls the runtime for every throw while the table's first word is set. */
#define ACTIVE_HOOKS SJLJ_SYMBOL_(SJLJ_ABI_VERSION, _hooks)
extern volatile uintptr_t ACTIVE_HOOKS;

#ifndef LIBC_HAS_TABLES
#define LIBC_HAS_TABLES 1
#endif

#define TAG(tag) ((void *)(uintptr_t)(tag))

static void nothing(void *unused) { (void)unused; }
static void throw_in_c(void *tag) { sjlj_throw((uint32_t)(uintptr_t)tag, (uintptr_t)tag, -(uintptr_t)tag); }
static void throw_in_clif(void *tag) { throw_from_clif((uint32_t)(uintptr_t)tag, (uintptr_t)tag, -(uintptr_t)tag); }
static int has_tag(sjlj_exception e, uintptr_t tag) { return is(e, (uint32_t)tag, tag, -tag); }

static void pass(void *tag) {
    sjlj_exception e;
    if (catch_one(throw_in_c, tag, &e)) note('1');
}

static void clean(void *unused) { (void)unused, note('c'); }
static void pass_and_clean(void *tag) { with_cleanup(pass, tag, clean, NULL); }

static void throw_and_try(void) {
    try_fn *catchers[] = {sjlj_try, catch_all};
    const uintptr_t tags[] = {0, 2, 0xfffffffe};
    sjlj_exception e;
    for (int c = 0; c < 2; c++) {
        CHECK(catchers[c](nothing, NULL, &e) == 0);
        CHECK(catchers[c](pass_and_clean, TAG(1), &e) == 0 && traced("1c"));
        for (int t = 0; t < 3; t++) {
            CHECK(catchers[c](throw_in_c, TAG(tags[t]), &e) == 1 && has_tag(e, tags[t]));
            CHECK(catchers[c](throw_in_clif, TAG(tags[t]), &e) == 1 && has_tag(e, tags[t]));
            CHECK(catchers[c](pass_and_clean, TAG(tags[t]), &e) == 1 && has_tag(e, tags[t]) && traced("c"));
        }
    }
}

/* Both functions keep enough values across a call to fill the callee-saved registers. */
static volatile long seed = 1;
#define EACH(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11)
#define LOAD(n) long i##n = seed * (n + 2); double d##n = seed * (n + 0.5);
#define HOLDS(n) && i##n == seed * (n + 2) && d##n == seed * (n + 0.5)

static void overwrite_registers(void *tag) {
    body_fn *volatile opaque = nothing;
    seed = 1000;
    EACH(LOAD)
    opaque(NULL);
    int intact = 1 EACH(HOLDS);
    seed = 1;
    if (intact) throw_in_c(tag);
}

FRAME static void registers_survive(try_fn *volatile catcher) {
    sjlj_exception e;
    EACH(LOAD)
    CHECK(catcher(overwrite_registers, TAG(1), &e) == 1);
    CHECK(1 EACH(HOLDS));
}

static int compare(const void *a, const void *b) {
    int x = *(const int *)a, y = *(const int *)b;
    if (x < 0 || y < 0) throw_in_clif(TAG(1));
    return (x > y) - (x < y);
}

static void sort(void *numbers) { qsort(numbers, 6, sizeof(int), compare); }

static void through_the_c_library(void) {
    int bad[] = {5, 3, 9, -1, 7, 1}, good[] = {5, 3, 9, 2, 7, 1}, sorted[] = {1, 2, 3, 5, 7, 9};
    sjlj_exception e;
    CHECK(count_throws(sort, bad, 1000) == 1000);
    CHECK(catch_one(sort, good, &e) == 0 && memcmp(good, sorted, sizeof good) == 0);
}

static void on_throw(const sjlj_exception *e) {
    note((char)('0' + e->tag));
    if (e->tag == 3) throw_in_c(TAG(1));
}

static uintptr_t catching_frame;

static void on_jump(const sjlj_exception *e, const void *frame) {
    char dying;
    CHECK((uintptr_t)&dying < (uintptr_t)frame && (uintptr_t)frame < catching_frame);
    note((char)('a' + e->tag));
}

static void clean_only(void *tag) { with_cleanup(throw_in_clif, tag, clean, NULL); }

FRAME static void hooks(void) {
    sjlj_exception e;
    catching_frame = (uintptr_t)&e;
    CHECK(sjlj_set_throw_hook(on_throw) == NULL && sjlj_set_jump_hook(on_jump) == NULL);
    CHECK(sjlj_try(clean_only, TAG(2), &e) && has_tag(e, 2) && traced("2cc2c"));
    CHECK(catch_one(throw_in_clif, TAG(3), &e) && has_tag(e, 1) && traced("31b"));
    CHECK(sjlj_set_throw_hook(NULL) == on_throw && sjlj_set_jump_hook(NULL) == on_jump);
    CHECK(sjlj_try(clean_only, TAG(2), &e) && traced("c"));
}

static void on_first_throw(const sjlj_exception *e) { (void)e, note('f'); }

static void catch_and_rethrow(void *tag) {
    sjlj_exception e;
    if (catch_all(throw_in_clif, tag, &e)) sjlj_rethrow(e.tag, e.payload[0], e.payload[1]);
}

static void rethrow_on(void *chain) { sjlj_rethrow_on((sjlj_chain *)chain, 2, 0, 0); }

static void first_throws(void) {
    uintptr_t idle = ACTIVE_HOOKS;
    sjlj_exception e;
    sjlj_chain chain = {0};
    CHECK(sjlj_set_first_throw_hook(on_first_throw) == NULL && sjlj_set_throw_hook(NULL) == NULL);
    CHECK(sjlj_try(catch_and_rethrow, TAG(2), &e) && has_tag(e, 2) && traced("f"));
    CHECK(sjlj_set_throw_hook(on_throw) == NULL);
    CHECK(sjlj_try(catch_and_rethrow, TAG(2), &e) && traced("f22"));
    CHECK(sjlj_try_on(&chain, rethrow_on, &chain, &e) && is(e, 2, 0, 0) && traced("2"));
    CHECK(sjlj_set_first_throw_hook(NULL) == on_first_throw);
    CHECK(sjlj_try(catch_and_rethrow, TAG(2), &e) && traced("22"));
    CHECK(sjlj_set_first_throw_hook(on_first_throw) == NULL && sjlj_set_throw_hook(NULL) == on_throw);
    CHECK(sjlj_try(catch_and_rethrow, TAG(2), &e) && traced("f"));
    CHECK(sjlj_set_first_throw_hook(NULL) == on_first_throw && ACTIVE_HOOKS == idle);
    /* The high half counts walk-model code. */
    CHECK((uint32_t)idle == 0);
    CHECK(sjlj_try(catch_and_rethrow, TAG(2), &e) && traced(""));
}

static void kinds(void) {
    sjlj_exception e = {SJLJ_FOREIGN_TAG, {0, SJLJ_FOREIGN_MARK}};
    CHECK(sjlj_kind_of(&e) == SJLJ_FOREIGN);
    e.payload[1] = 0;
    for (const char *mark = "SJLJPANC"; *mark; mark++) e.payload[1] = e.payload[1] << 8 | (uintptr_t)*mark;
    CHECK(sjlj_kind_of(&e) == SJLJ_PANIC);
    e.tag--;
    CHECK(sjlj_kind_of(&e) == SJLJ_NATIVE);
}

static void on_another_chain(void *tag) {
    sjlj_chain parked = {0};
    sjlj_exception e;
    sjlj_swap_chain(&parked);
    CHECK(parked.head != 0 && chain_is_empty());
    CHECK(catch_all(throw_in_c, TAG(5), &e) && has_tag(e, 5));
    sjlj_swap_chain(&parked);
    CHECK(parked.head == 0);
    throw_in_c(tag);
}

static void swaps_under_a_try(void *tag) {
    sjlj_exception e;
    CHECK(catch_one(on_another_chain, tag, &e) && has_tag(e, 1));
}

static void on_uncaught(const sjlj_exception *e) { exit(has_tag(*e, 7) ? 0 : 1); }

int main(void) {
    sjlj_exception e;
    throw_and_try();
    registers_survive(sjlj_try);
    registers_survive(catch_one);
    if (LIBC_HAS_TABLES) through_the_c_library();
    hooks();
    first_throws();
    kinds();
    CHECK(!sjlj_try(swaps_under_a_try, TAG(1), &e));
    CHECK(chain_is_empty());

    CHECK(sjlj_set_uncaught_hook(on_uncaught) == NULL);
    pass(TAG(7));
    return 1;
}
