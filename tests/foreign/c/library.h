#include "check.h"

/* What library.c exports: its own copies of the generated functions and of the runtime. */
struct library {
    void (*throw_from_clif)(uint32_t tag, uintptr_t exn0, uintptr_t exn1);
    try_fn *catch_one, *catch_all, *sjlj_try;
    cleanup_fn *with_cleanup;
    sjlj_throw_hook (*set_throw_hook)(sjlj_throw_hook hook);
    sjlj_throw_hook (*set_first_throw_hook)(sjlj_throw_hook hook);
};
