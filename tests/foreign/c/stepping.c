/* Unwinds from every instruction of some calls and throws, as a profiler might. Each walk must reach
 * `main`, and find on the way the stack pointer and callee-saved registers that `drive` has. */

#define _GNU_SOURCE
#define SJLJ_NO_UNWIND_ENTRY_POINTS
#include "shapes.h"

#include <stddef.h>

/* What a walk has found. */
struct walk {
    int reached_main, passed_drive;
    /* The stack pointer is the first. */
    uintptr_t registers[16];
};

static uintptr_t into_drive, into_main;
static struct walk first_walk;
static volatile int is_stepping;
static int steps, failures;

/* A frame that never resumes has lost the registers once it has landed. A walk finds them again in the
 * frame of a catcher whose prologue saved them all, and on riscv64 no prologue does. */
static volatile int may_never_resume, has_far_saves;
#ifdef __riscv
#define COMPARED (may_never_resume ? offsetof(struct walk, registers[1]) : sizeof(struct walk))
#elif defined _WIN32 && defined WALK_MODEL
/* In a landing, Windows' codes cannot reach what is saved that far below the frame pointer. */
#define COMPARED (has_far_saves ? offsetof(struct walk, registers[1]) : sizeof(struct walk))
#else
#define COMPARED sizeof(struct walk)
#endif

static void judge(const struct walk *walk, uintptr_t pc) {
    if (!first_walk.passed_drive)
        first_walk = *walk;
    steps++;
    if (!walk->reached_main || memcmp(walk, &first_walk, COMPARED) != 0) {
        const char *fault = walk->reached_main ? "wrong registers" : "the stack is lost";
        fprintf(stderr, "%s at %#llx\n", fault, (unsigned long long)pc);
        failures++;
    }
}

static void (*volatile scenario)(void);
static void enter(void);

#include "stepping.h"

FRAME static void enter(void) {
    into_drive = (uintptr_t)__builtin_return_address(0);
    is_stepping = 1;
    START_STEPPING();
    scenario();
    is_stepping = 0;
}

FRAME static void drive(void) {
    void (*volatile unknown)(void) = enter;
    into_main = (uintptr_t)__builtin_return_address(0);
    memset(&first_walk, 0, sizeof first_walk);
    HOLD_VALUES(0)
    unknown();
    CHECK_VALUES()
}

static void nothing(void *unused) { (void)unused; }
static void throws(void *unused) { (void)unused, sjlj_throw(1, 0, 0); }
static void throws_in_clif(void *unused) { (void)unused, throw_from_clif(1, 0, 0); }

static void throws_if(void *wanted) {
    if (wanted)
        with_other_values(throws, NULL);
}

static shape_fn *shape;
static void *wanted;
static void through_shape(void *unused) { (void)unused, shape(throws_if, wanted); }

/* No frame between this one and `drive` saves a register, which would hide a wrong rule. */
static void alone(void) { shape(throws_if, wanted); }
static void without_a_context(void) { by_stub(NULL, NULL); }

static void under_a_try(void) {
    sjlj_exception e;
    may_never_resume = shape == never_resumes;
    try_fn *attempt = may_never_resume ? catch_all : sjlj_try;
    CHECK(attempt(through_shape, NULL, &e) == (wanted != NULL));
    may_never_resume = 0;
}

static void cleans_up(void *unused) { with_cleanup(throws_in_clif, unused, nothing, NULL); }
static void cleans_up_twice(void *unused) { with_cleanup(cleans_up, unused, nothing, NULL); }

static void passes_on(void *unused) {
    sjlj_exception e;
    catch_all_but_one(cleans_up_twice, unused, &e);
}

static void handlers(void) {
    sjlj_exception e;
    may_never_resume = 1;
    CHECK(catch_one(passes_on, NULL, &e) == 1);
    may_never_resume = 0;
    CHECK(count_throws(throws, NULL, 2) == 2);
}

/* It is part of `main`, so that `drive` returns there. */
__attribute__((always_inline)) static inline void step_through(void (*what)(void)) {
    void (*volatile unknown)(void) = drive;
    /* Once without stepping, so that the loader has bound every symbol. */
    (scenario = what)();
    unknown();
}

int main(void) {
    shape_fn *const shapes[] = {OTHER_CONVENTIONS by_stub, crowded, roomy, never_resumes,
#ifndef SIGNED /* The system's unwinder cannot read the signed return address of a `tail` function. */
                                by_tail_calls
#endif
    };
    prepare_to_step();
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        shape = shapes[i];
        int catches = shape != crowded && shape != never_resumes;
        wanted = NULL;
        step_through(alone);
        if (!catches)
            step_through(under_a_try);
        wanted = &wanted;
#ifdef __x86_64__
        has_far_saves = shape == by_preserve_all;
#endif
        step_through(catches ? alone : under_a_try);
        has_far_saves = 0;
    }
    step_through(without_a_context);
    step_through(handlers);
    printf("%d steps, %d failures\n", steps, failures);
    CHECK(steps > 1000 && failures == 0);
}
