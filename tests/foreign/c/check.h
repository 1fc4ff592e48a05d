/* What the programs share. Each exits with 0 if all its checks hold. */

#ifndef SJLJ_TEST_CHECK_H
#define SJLJ_TEST_CHECK_H

#include <sjlj.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                            \
    ((condition) ? (void)0                                                                          \
                 : (fprintf(stderr, "%s:%d: %s\ntrace: %s\n", __FILE__, __LINE__, #condition, trace), exit(1)))

/* Keeps a frame that the optimiser would merge into its caller. */
#define FRAME __attribute__((noinline))

typedef void body_fn(void *);
typedef int try_fn(body_fn *body, void *argument, sjlj_exception *caught);
typedef void cleanup_fn(body_fn *body, void *argument, body_fn *cleanup, void *cleanup_argument);

#ifdef __cplusplus
extern "C" {
#endif

/* tests/hosts/clif/frames.clif. Hidden, so that each shared library calls its own copy. */
#pragma GCC visibility push(hidden)
void throw_from_clif(uint32_t tag, uintptr_t exn0, uintptr_t exn1);
try_fn catch_one, catch_all, catch_all_but_one;
cleanup_fn with_cleanup;
uint64_t count_throws(body_fn *body, void *argument, uint64_t rounds);
#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

/* What has happened so far, a character for each event. */
static char trace[64];

static inline void note(char event) { trace[strlen(trace)] = event; }

/* Compares the trace, and clears it if it is right. */
static inline int traced(const char *events) {
    return strcmp(trace, events) == 0 && memset(trace, 0, sizeof trace);
}

static inline int is(sjlj_exception e, uint32_t tag, uintptr_t exn0, uintptr_t exn1) {
    return e.tag == tag && e.payload[0] == exn0 && e.payload[1] == exn1;
}

static inline int chain_is_empty(void) {
    sjlj_chain chain = {0};
    sjlj_swap_chain(&chain);
    int empty = chain.head == 0;
    sjlj_swap_chain(&chain);
    return empty;
}

#endif
