/* shapes.clif and conventions.clif of tests/foreign/clif, and a way to fill the callee-saved registers. */

#include "check.h"

typedef uint64_t shape_fn(body_fn *body, void *argument);

#ifdef __cplusplus
extern "C" {
#endif
shape_fn by_stub, crowded, roomy, never_resumes, retries, tagged, by_tail_calls;
shape_fn by_preserve_all, by_plain_preserve_all, by_unsteady_preserve_all, by_fastcall;
#ifdef __cplusplus
}
#endif

#ifdef __x86_64__
#define OTHER_CONVENTIONS by_preserve_all, by_plain_preserve_all, by_unsteady_preserve_all, by_fastcall,
#else
#define OTHER_CONVENTIONS
#endif

/* Keeps more values alive between these two than any architecture has such registers. */
static volatile uint64_t opaque = 0x5eed0000;
#define EACH_VALUE(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11)
#define HOLD_ONE(n) uint64_t held##n = opaque ^ (seed + n); __asm__ volatile("" : "+r"(held##n));
#define CHECK_ONE(n) __asm__ volatile("" : "+r"(held##n)); CHECK(held##n == (opaque ^ (seed + n)));
#ifdef _WIN32
#define IN_FLOAT "+x"
#elif defined __aarch64__
#define IN_FLOAT "+w"
#endif
#ifdef IN_FLOAT
#define HOLD_FLOAT(n) double real##n = (int64_t)held##n; __asm__ volatile("" : IN_FLOAT(real##n));
#define CHECK_FLOAT(n) __asm__ volatile("" : IN_FLOAT(real##n)); CHECK(real##n == (int64_t)held##n);
#else
#define HOLD_FLOAT(n)
#define CHECK_FLOAT(n)
#endif
#define HOLD_VALUES(from) const uint64_t seed = from; EACH_VALUE(HOLD_ONE) EACH_VALUE(HOLD_FLOAT)
#define CHECK_VALUES() EACH_VALUE(CHECK_ONE) EACH_VALUE(CHECK_FLOAT)

/* Calls `body` with none of the caller's values left in those registers. */
FRAME static void with_other_values(body_fn *body, void *argument) {
    body_fn *volatile unknown = body;
    HOLD_VALUES(100)
    unknown(argument);
    CHECK_VALUES()
}
