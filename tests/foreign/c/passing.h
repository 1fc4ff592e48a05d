/* Another unwinder: a C++ exception in C++, and in C `pthread_exit`, or with CANCEL `pthread_cancel`. */

#include "shapes.h"

#ifndef __cplusplus
#include <pthread.h>
#endif

static inline uintptr_t head(void) {
    sjlj_chain chain = {0};
    sjlj_swap_chain(&chain);
    uintptr_t word = chain.head;
    sjlj_swap_chain(&chain);
    return word;
}

static void unwinds(void *unused) {
    (void)unused;
#ifdef __cplusplus
    throw 7;
#elif defined CANCEL
    pthread_cancel(pthread_self());
    pthread_testcancel();
#else
    pthread_exit(NULL);
#endif
}

static void unwinds_with_other_values(void *unused) { with_other_values(unwinds, unused); }

/* What a test's body is unwound to. It checks that `head` and the registers are as they were. */
struct passage {
    body_fn *body;
    uintptr_t (*head)(void);
};

#ifdef __cplusplus
FRAME static void pass(struct passage *passage) {
    uintptr_t head = passage->head();
    HOLD_VALUES(0)
    try {
        passage->body(NULL);
    } catch (int) {
        note('u');
    }
    CHECK_VALUES()
    CHECK(passage->head() == head);
}
#else
struct held {
    struct passage *passage;
    uintptr_t head;
};

static void check_head(struct held *held) {
    CHECK(held->passage->head() == held->head);
    note('u');
}

#define CLEANUP_ONE(n) __attribute__((cleanup(check_value))) uint64_t value##n = opaque + n + 1;
static inline void check_value(uint64_t *value) { CHECK(*value - opaque - 1 < 12); }

FRAME static void pass(struct passage *passage) {
    __attribute__((cleanup(check_head))) struct held held = {passage, passage->head()};
    EACH_VALUE(CLEANUP_ONE)
    passage->body(NULL);
}
#endif

/* Runs `outer`, which calls `pass`, where the unwind can end. */
static void *in_thread(void *outer) {
    (*(body_fn **)outer)(NULL);
    return NULL;
}

static void expect_unwind(body_fn *outer, const char *events) {
#ifdef __cplusplus
    in_thread(&outer);
#else
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, in_thread, &outer) == 0 && pthread_join(thread, NULL) == 0);
#endif
    CHECK(traced(events));
}
