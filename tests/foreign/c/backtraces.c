/* Backtraces from helpers, hooks and generated code, across host frames of every shape. */

#include "traced.h"

#ifndef _WIN32
#include <pthread.h>
#include <ucontext.h>
#endif

/* From a second object. */
void second_descend(body_fn *body, void *argument, uint64_t depth);

static captured seen, early;

/* Keeps a call from becoming a jump, and an address from being optimised away. */
#define USE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

__attribute__((constructor)) static void before_main(void) { descend(capture, &early, 0); }

static void simple_callers(void) {
    CHECK(reads(&early, "descend@11"));
    capture(&seen);
    CHECK(reads(&seen, ""));
    descend(capture, &seen, 2);
    CHECK(reads(&seen, "descend@11 descend@10 descend@10"));
    seen.count = captures(seen.frames, ROOM);
    CHECK(reads(&seen, "captures@20"));
    has_no_location(capture, &seen);
    CHECK(reads(&seen, "has_no_location"));
    wants_many_results(capture, &seen);
    CHECK(reads(&seen, "many_results@70 wants_many_results@71"));
    through_a_tail_call(capture, &seen);
    CHECK(reads(&seen, "many_arguments@80 through_a_tail_call@82"));
}

static void capture_two(void *frames) {
    CHECK(sjlj_capture_backtrace(NULL, 0) == 0);
    CHECK(sjlj_capture_backtrace(frames, 2) == 2);
}

static void limits(void) {
    sjlj_frame frames[3] = {0};
    sjlj_call_site site;
    descend(capture_two, frames, 1000);
    CHECK(sjlj_resolve_frame(frames[1], &site) && site.source_loc == 0x10 && frames[2] == 0);
    CHECK(!sjlj_resolve_frame(0, &site) && !sjlj_resolve_frame(UINT64_MAX, &site));
}

static FRAME void with_a_large_frame(void *into) {
    char large[70000];
    USE(large);
    seen.count = captures(((captured *)into)->frames, ROOM);
    USE(large);
}

static FRAME void with_alloca(void *into) {
    static volatile size_t size = 100;
    _Alignas(64) char aligned[64];
    char *room = __builtin_alloca(size);
    USE(aligned);
    second_descend(with_a_large_frame, into, 0);
    USE(room);
}

/* Leaves a number that is no address in the frame pointer's register, where it may. */
static FRAME void with_no_frame_pointer(void *into) {
#if defined OMITS && defined __x86_64__
    __asm__ volatile("mov $24, %%ebp" : : : "rbp");
#elif defined OMITS && defined __riscv
    __asm__ volatile("li s0, 24" : : : "s0");
#endif
    has_no_location(with_alloca, into);
    USE(into);
}

static int compare(const void *a, const void *b) {
    descend(with_no_frame_pointer, &seen, 1);
    return *(const int *)a - *(const int *)b;
}

static FRAME void sorts(void *unused) {
    int numbers[] = {3, 1, 2, 5, 4};
#ifdef __riscv
    /* This C library has no unwind tables. */
    compare(numbers, numbers + 1);
#else
    qsort(numbers, 5, sizeof *numbers, compare);
#endif
    USE(unused);
}

static void *nested(void *unused) {
    captured mine;
    for (int round = 0; round < 3; round++) {
        second_descend(capture, &mine, 1);
        CHECK(reads(&mine, "second_descend@11 second_descend@10"));
    }
    return unused;
}

static void host_frames(void) {
    through_a_tail_call(sorts, NULL);
    CHECK(reads(&seen, "captures@20 second_descend@11 has_no_location descend@11 descend@10 "
                       "many_arguments@80 through_a_tail_call@82"));
}

#ifndef ABORTS
static captured hooked[2];
static size_t runs;

static void on_throw(const sjlj_exception *exception) {
    CHECK(exception->tag == 1 && runs < 2);
    capture(&hooked[runs++]);
}

static void descend_to(void *body) { descend((body_fn *)body, NULL, 0); }

static void rethrow(void *unused) { rethrows(throws, unused); }

static size_t hook_runs(body_fn *body) {
    sjlj_exception caught;
    runs = 0;
    sjlj_try(descend_to, (void *)body, &caught);
    return runs;
}

static void hooks(void) {
    sjlj_set_throw_hook(on_throw);
    CHECK(hook_runs(throws) == 1 && reads(hooked, "throws@30 descend@11"));
    CHECK(hook_runs(catches_its_own) == 1 && reads(hooked, "catches_its_own@40 descend@11"));
    CHECK(hook_runs(throws_by_address) == 1 && reads(hooked, "throws_by_address@60 descend@11"));
    CHECK(hook_runs(rethrow) == 2 && reads(hooked, "throws@30 rethrows@50 descend@11"));
    CHECK(reads(hooked + 1, "rethrows@51 descend@11"));
    sjlj_set_throw_hook(NULL);
}
#else
static void hooks(void) {}
#endif

#ifndef _WIN32
static void on_a_fiber(void) { descend(capture, &seen, 1); }

static void resume(void *unused) {
    enum { SIZE = 1 << 18 };
    static ucontext_t host, fiber;
    getcontext(&fiber);
    fiber.uc_stack.ss_sp = malloc(SIZE);
    fiber.uc_stack.ss_size = SIZE;
    fiber.uc_link = &host;
    makecontext(&fiber, on_a_fiber, 0);
    swapcontext(&host, &fiber);
    free(fiber.uc_stack.ss_sp);
    USE(unused);
}

static void other_stacks(void) {
    pthread_t threads[2];
    has_no_location(resume, NULL);
    CHECK(reads(&seen, "descend@11 descend@10"));
    for (int index = 0; index < 2; index++) CHECK(!pthread_create(threads + index, NULL, nested, NULL));
    for (int index = 0; index < 2; index++) CHECK(!pthread_join(threads[index], NULL));
}
#else
static void other_stacks(void) { nested(NULL); }
#endif

int main(void) {
    /* The second time, every step is in the cache. */
    for (int round = 0; round < 2; round++) {
        simple_callers();
        limits();
        host_frames();
        hooks();
        other_stacks();
    }
    return 0;
}
