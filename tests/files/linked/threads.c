/* Two threads are inside a try at once, and the one that entered first throws first. With a shared
 * chain it would land in the other's frame. */

#include <pthread.h>

#include "catchers.h"

static pthread_barrier_t both;

static void throw_second(uint64_t argument) {
    pthread_barrier_wait(&both); /* Both have entered. */
    pthread_barrier_wait(&both); /* The first has caught. */
    sjlj_throw(1, argument, 0);
}

static void *second_thread(void *unused) {
    CHECK(catch_unless_zero(throw_second, 22) == 22);
    return unused;
}

static pthread_t second;

static void throw_first(uint64_t argument) {
    CHECK(pthread_create(&second, NULL, second_thread, NULL) == 0);
    pthread_barrier_wait(&both);
    sjlj_throw(1, argument, 0);
}

int main(void) {
    CHECK(pthread_barrier_init(&both, NULL, 2) == 0);
    CHECK(catch_at_once(throw_first, 11) == 11);
    pthread_barrier_wait(&both);
    CHECK(pthread_join(second, NULL) == 0);
}
