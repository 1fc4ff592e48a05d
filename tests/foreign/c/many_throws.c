/* A hundred million throws in constant memory. */

#include "check.h"

#include <sys/resource.h>

static void thrower(void *unused) { (void)unused, sjlj_throw(1, 0, 0); }

static long peak_resident_kib(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_maxrss;
}

int main(void) {
    long before = peak_resident_kib();
    CHECK(count_throws(thrower, NULL, 100000000) == 100000000);
    CHECK(peak_resident_kib() < before + 1024 && chain_is_empty());
}
