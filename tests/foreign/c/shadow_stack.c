/* A shadow stack that the jump hook trims keeps exactly the frames that live. With -DSJLJ_FRAMES,
 * for clang's SjLj exceptions, C frames also resume for their cleanups. */

#include "check.h"

/* tests/hosts/clif/roots.clif */
typedef void catcher_fn(body_fn *body, void *argument);
catcher_fn roots_inline, roots_stub;
body_fn roots_throw, roots_cleanup, roots_pass;
void roots_own_throw(void);

static uintptr_t roots[16];
static size_t depth;
static int resumptions;

size_t push_roots(char *low, char *high) {
    roots[depth++] = (uintptr_t)low;
    roots[depth++] = (uintptr_t)high;
    return depth;
}

void resumed(size_t own_depth) {
    CHECK(depth == own_depth);
    resumptions++;
}

static void trim(const sjlj_exception *e, const void *frame) {
    size_t kept = 0;
    CHECK(e->tag == 1);
    for (size_t i = 0; i < depth; i++) {
        if (roots[i] >= (uintptr_t)frame) roots[kept++] = roots[i];
    }
    depth = kept;
}

/* A variable-length array lies lowest in its frame, and moves the stack pointer. */
static volatile int length = 100;
#define PUSH_LOCALS(result)                                                                         \
    char high[8], low[length];                                                                      \
    result push_roots(low, high + 7)

static void throw_in_c(void *unused) {
    (void)unused;
    PUSH_LOCALS((void));
    sjlj_throw(1, 0, 0);
}

static void catch_in_c(body_fn *body, void *argument) {
    sjlj_exception e;
    PUSH_LOCALS(size_t own_depth =);
    CHECK(sjlj_try(body, argument, &e));
    resumed(own_depth);
}

#ifdef SJLJ_FRAMES
static void leave_scope(size_t *own_depth) { resumed(*own_depth); }

static void cleanup_in_c(void *body) {
    PUSH_LOCALS(__attribute__((cleanup(leave_scope), unused)) size_t own_depth =);
    ((body_fn *)body)(NULL);
}
#endif

/* Only the catcher's two roots are left, and every frame that resumed has checked its depth. */
static void check(int expected) {
    CHECK(depth == 2 && resumptions == expected && chain_is_empty());
    depth = resumptions = 0;
}

int main(void) {
    catcher_fn *catchers[] = {roots_inline, roots_stub, catch_in_c};
    body_fn *throwers[] = {roots_throw, throw_in_c};
    sjlj_set_jump_hook(trim);
    for (int c = 0; c < 3; c++) {
        for (int t = 0; t < 2; t++) {
            void *thrower = (void *)throwers[t];
            catchers[c](throwers[t], NULL), check(1);
            catchers[c](roots_pass, thrower), check(1);
            catchers[c](roots_cleanup, thrower), check(2);
#ifdef SJLJ_FRAMES
            catchers[c](cleanup_in_c, thrower), check(2);
#endif
        }
    }
    roots_own_throw(), check(1);
    return 0;
}
