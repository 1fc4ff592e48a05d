/* Another unwinder passes each kind of frame. With an argument, it starts where it must be stopped. */

#include "passing.h"

static struct passage passage = {NULL, head};
static shape_fn *shape;
static try_fn *attempt;
static sjlj_exception e;

static void through_shape(void *unused) { shape(unwinds_with_other_values, unused); }
static void through_try(void *unused) { attempt(through_shape, unused, &e); }

/* Throws the first time, and unwinds the second. */
static void throws_then_unwinds(void *unused) {
    static int has_thrown;
    if ((has_thrown = !has_thrown))
        sjlj_throw(1, 0, 0);
    unwinds(unused);
}

static void lands_first(void *unused) { with_other_values(throws_then_unwinds, unused); }
static void after_a_landing(void *unused) { count_throws(lands_first, unused, 2); }
static void after_a_landing_by_stub(void *unused) { retries(lands_first, unused); }
static void after_losing_registers(void *unused) { never_resumes(lands_first, unused); }
static void returns(void *unused) { (void)unused; }
static void outside_the_try(void *unused) { with_cleanup(returns, unused, unwinds, NULL); }

/* In C++ the program goes on, and the next throw must find the context that is below the unwind. */
static void pass_and_throw(void *unused) { (void)unused, pass(&passage), sjlj_throw(1, 2, 3); }
static void under_a_try(void *unused) { CHECK(catch_one(pass_and_throw, unused, &e) && is(e, 1, 2, 3)); }

static void check(body_fn *body) {
    passage.body = body;
    expect_unwind(under_a_try, "u");
}

int main(int count, char **arguments) {
    shape_fn *const shapes[] = {OTHER_CONVENTIONS by_stub, crowded, roomy, never_resumes, tagged, by_tail_calls};
    try_fn *const tries[] = {sjlj_try, catch_all};
    if (strcmp(arguments[count - 1], "landed") == 0) check(after_losing_registers);
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        shape = shapes[i];
        attempt = tries[i % 2];
        check(through_shape);
        check(through_try);
    }
    check(after_a_landing);
    check(after_a_landing_by_stub);
    check(outside_the_try);
    CHECK(chain_is_empty());
}
