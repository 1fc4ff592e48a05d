/* A chain at offset 8 of the vmctx or, with -DGLOBAL, in the global. */

#include "check.h"

struct vm {
    uint64_t before;
    sjlj_chain chain;
};

typedef void thrower_fn(struct vm *vm, uint32_t tag);
int64_t guard(struct vm *vm, thrower_fn *body, uint32_t tag);
thrower_fn throw_seven;

static struct vm vm;

#ifdef GLOBAL
#define CHAIN (&sjlj_v1_global_head)
#else
#define CHAIN (&vm.chain)
#endif

static void throw_in_c(struct vm *context, uint32_t tag) {
    CHECK(context == &vm && CHAIN->head != 0);
    sjlj_throw_on(CHAIN, tag, 7, 7);
}

static void pass(void *thrower) { guard(&vm, *(thrower_fn **)thrower, 2); }

#ifdef GLOBAL
static void throw_on_the_default(struct vm *context, uint32_t tag) { (void)context, sjlj_throw(tag, 7, 7); }

static void swap_and_throw(struct vm *context, uint32_t tag) {
    sjlj_chain parked = {0};
    sjlj_swap_chain(&parked);
    CHECK(parked.head != 0 && CHAIN->head == 0);
    sjlj_swap_chain(&parked);
    throw_on_the_default(context, tag);
}
#endif

int main(void) {
    thrower_fn *throwers[] = {throw_seven, throw_in_c};
    sjlj_exception e;
    for (int i = 0; i < 2; i++) {
        CHECK(guard(&vm, throwers[i], 1) == 7);
        CHECK(sjlj_try_on(CHAIN, pass, &throwers[i], &e) == 1 && is(e, 2, 7, 7));
    }
#ifdef GLOBAL
    /* Either runtime uses the global where no chain is named. */
    CHECK(guard(&vm, swap_and_throw, 1) == 7);
    CHECK(guard(&vm, throw_on_the_default, 1) == 7);
    CHECK(sjlj_try(pass, &throwers[0], &e) == 1 && is(e, 2, 7, 7));
#endif
    CHECK(CHAIN->head == 0 && vm.before == 0 && chain_is_empty());
}
