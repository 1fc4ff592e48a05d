/* Another unwinder leaves a function before, inside and after its try. The chain is at offset 8 of the
 * vmctx or, with -DGLOBAL, in the global. */

#include "passing.h"

static struct vm {
    uint64_t before;
    sjlj_chain chain;
} vm;

#ifdef GLOBAL
#define CHAIN (&sjlj_v1_global_head)
#else
#define CHAIN (&vm.chain)
#endif

#ifdef __cplusplus
extern "C"
#endif
void three_calls(struct vm *vm, body_fn *before, body_fn *inside, body_fn *after);

#ifdef __cplusplus
extern "C"
#endif
void cleaned(struct vm *given) { CHECK(given == &vm), note('c'); }

#ifdef _WIN32
#define INSIDE "u"
#else
#define INSIDE "cu"
#endif

static uintptr_t own_head(void) { return CHAIN->head; }

static int leaving;
static sjlj_exception e;

static void returns(void *unused) { (void)unused; }
static body_fn *body(int place) { return place == leaving ? unwinds_with_other_values : returns; }

/* A context that is not filled in must not be read. */
FRAME static void soil_the_stack(void) {
    volatile char below[1024];
    for (size_t i = 0; i < sizeof below; i++)
        below[i] = 0x55;
}

static void calls(void *unused) { (void)unused, soil_the_stack(), three_calls(&vm, body(0), body(1), body(2)); }

/* An unwind does not put the pinned register back, so this frame saves it. */
FRAME static void saves_registers(void *unused) {
    with_other_values(calls, unused);
    __asm__ volatile("");
}

static void through_try(void *unused) { sjlj_try_on(CHAIN, saves_registers, unused, &e); }
static struct passage passage = {through_try, own_head};
static void passes(void *unused) { (void)unused, pass(&passage); }
static void under_a_try(void *unused) { sjlj_try_on(CHAIN, passes, unused, &e); }

int main(void) {
    for (leaving = 0; leaving < 3; leaving++)
        expect_unwind(under_a_try, leaving == 1 ? INSIDE : "u");
    CHECK(CHAIN->head == 0 && vm.before == 0);
}
