/* Ten million catches in one activation use constant memory and stack. */

#include <sys/resource.h>

#include "catchers.h"

static long peak_kibibytes(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_maxrss;
}

static void count(uint64_t n) {
    static void *first_frame;
    if (n == 0) first_frame = __builtin_frame_address(0);
    CHECK(__builtin_frame_address(0) == first_frame);
    if (n < 10000000) sjlj_throw(1, n + 1, 0);
}

int main(void) {
    long before = peak_kibibytes();
    CHECK(catch_and_retry(count, 0) == 10000000);
    /* Less than a byte for each catch. */
    CHECK(peak_kibibytes() - before < 4096);

    sjlj_chain chain = {0};
    sjlj_swap_chain(&chain);
    CHECK(chain.head == 0);
}
