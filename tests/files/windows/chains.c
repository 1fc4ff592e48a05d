/* Two threads each throw through frames that reach the chain inline and frames that call for it. Both
 * are inside a try at once, and the one that entered first throws first. */

#include "../linked/catchers.h"

/* There may be no windows.h. */
void *CreateThread(void *, size_t stack, unsigned (*start)(void *), void *, unsigned, unsigned *);
void *CreateEventA(void *, int is_manual, int is_set, const char *name);
int SetEvent(void *event);
unsigned WaitForSingleObject(void *handle, unsigned milliseconds);

catcher by_call_catch_at_once;
uint64_t by_call_clean_up(body *, uint64_t argument, uint64_t depth);

static void *second, *second_has_entered, *first_has_caught;

static void wait_for(void *handle) { CHECK(WaitForSingleObject(handle, ~0u) == 0); }

static void throw_second(uint64_t argument) {
    SetEvent(second_has_entered);
    wait_for(first_has_caught);
    sjlj_throw(1, argument, 0);
}

static void clean_up_inline(uint64_t argument) { clean_up(throw_second, argument, 3); }

static unsigned second_thread(void *unused) {
    (void)unused;
    CHECK(by_call_catch_at_once(clean_up_inline, 20) == 23);
    return 0;
}

static void throw_first(uint64_t argument) {
    CHECK(second = CreateThread(NULL, 0, second_thread, NULL, 0, NULL));
    wait_for(second_has_entered);
    sjlj_throw(1, argument, 0);
}

static void clean_up_by_call(uint64_t argument) { by_call_clean_up(throw_first, argument, 2); }

__declspec(dllexport) void check(void) {
    second_has_entered = CreateEventA(NULL, 1, 0, NULL);
    first_has_caught = CreateEventA(NULL, 1, 0, NULL);
    CHECK(catch_at_once(clean_up_by_call, 10) == 12);
    SetEvent(first_has_caught);
    wait_for(second);
    puts("checked");
}
