/* Throws in the walk model from places that have their own stack, or come before the table of calls. */

#include "check.h"

#include <signal.h>
#include <ucontext.h>

static void throws(void *unused) { (void)unused, sjlj_throw(1, 2, 3); }
static void notes(void *unused) { (void)unused, note('c'); }
static void cleans_up(void *unused) { with_cleanup(throws, unused, notes, NULL); }

static void catches(void) {
    sjlj_exception e;
    CHECK(catch_one(cleans_up, NULL, &e) && is(e, 1, 2, 3) && traced("c"));
}

#ifdef EARLY
__attribute__((section(".init_array.00050"), used)) static void (*const early)(void) = catches;
#endif

static void (*fibers_body)(void);

static void on_a_fiber(void *unused) {
    static char stack[1 << 18];
    static ucontext_t fiber, resumer;
    (void)unused;
    CHECK(getcontext(&fiber) == 0);
    fiber.uc_stack.ss_sp = stack;
    fiber.uc_stack.ss_size = sizeof stack;
    fiber.uc_link = &resumer;
    makecontext(&fiber, fibers_body, 0);
    CHECK(swapcontext(&resumer, &fiber) == 0);
}

static void catches_nothing(void) { cleans_up(NULL); }

static void on_signal(int number) { (void)number, catches(); }
static void interrupted(void *unused) { (void)unused, raise(SIGUSR1); }

/* The handler's stack lies above the interrupted code's try. */
static void catches_in_a_handler(void) {
    char stack[1 << 18];
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
    sjlj_exception e;
    CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
    CHECK(sigaction(SIGUSR1, &action, NULL) == 0);
    CHECK(!sjlj_try(interrupted, NULL, &e));
    CHECK(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) == 0);
}

int main(void) {
    sjlj_exception e;
#ifdef ESCAPES
    fibers_body = catches_nothing;
#else
    fibers_body = catches;
    (void)catches_nothing;
#endif
    /* A generated try links nothing, so the fiber needs no chain of its own. */
    CHECK(!catch_all(on_a_fiber, NULL, &e));
    catches();
    catches_in_a_handler();
}
