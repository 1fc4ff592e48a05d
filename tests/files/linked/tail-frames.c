/* The jump hook's `frame` lies above the slots of a tail callee, and not above the catcher's. */

#include "catchers.h"

typedef uintptr_t catcher_of_small(void);
catcher_of_small catch_0, catch_7, catch_8, catch_9, catch_10, catch_11, catch_24;

static uintptr_t vanishing, border;

void throw_from(uintptr_t slot) {
    vanishing = slot;
    sjlj_throw(1, 0, 0);
}

static void note_border(const sjlj_exception *exception, const void *frame) {
    (void)exception;
    border = (uintptr_t)frame;
}

int main(void) {
    catcher_of_small *catchers[] = {catch_0, catch_7, catch_8, catch_9, catch_10, catch_11, catch_24};
    sjlj_set_jump_hook(note_border);
    for (size_t i = 0; i < sizeof catchers / sizeof *catchers; i++) {
        uintptr_t surviving = catchers[i]();
        CHECK(vanishing < border);
        CHECK(border <= surviving);
    }
}
