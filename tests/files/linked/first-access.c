/* The catcher is the first thing that a thread calls, so that dyld allocates the thread's variables
 * while the catcher links its context. It may change the high vector registers as it does. */

#include <pthread.h>

#include "catchers.h"

typedef uint64_t pair __attribute__((vector_size(16)));

/* Generated. It loads the pairs before its try, and adds them up in the handler. */
pair sum_after_catching(body *, const pair *);

enum { PAIRS = 24 };

static void throw_argument(uint64_t argument) { sjlj_throw(1, argument, 0); }

static void *keeps_vectors(void *unused) {
    pair pairs[PAIRS];
    for (uint64_t i = 0; i < PAIRS; i++) pairs[i] = (pair){1ull << i, 1ull << (i + 32)};
    pair sum = sum_after_catching(throw_argument, pairs);
    CHECK(sum[0] == (1ull << PAIRS) - 1 && sum[1] == sum[0] << 32);
    return unused;
}

int main(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, keeps_vectors, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
}
