/* The system's unwinder can walk through lowered frames, before a catch and after one. */

#include <unwind.h>

#define SJLJ_NO_UNWIND_ENTRY_POINTS
#include "catchers.h"

int main(void);

static int walks_that_reached_main;

/* The first frame does not count: Mach-O gives neighbours that unwind alike one region. */
static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *depth) {
    if (++*(int *)depth > 1) walks_that_reached_main += _Unwind_GetRegionStart(frame) == (uintptr_t)main;
    return _URC_NO_REASON;
}

static void walk_and_throw(uint64_t argument) {
    _Unwind_Backtrace(visit, &(int){0});
    sjlj_throw(1, argument, 0);
}

int main(void) {
    CHECK(catch_at_once(walk_and_throw, 5) == 5 && walks_that_reached_main == 1);
    CHECK(catch_second_hand(walk_and_throw, 6) == 6 && walks_that_reached_main == 3);
}
