/* Has its own `quiet`, which the calls in `interposed.clif` must not reach. */

#define _GNU_SOURCE
#include "check.h"

#include <dlfcn.h>

int64_t guarded(void);
int64_t quiet(void) { sjlj_throw(1, 0, 0); }

int main(void) {
    int64_t (*exported)(void) = (int64_t(*)(void))dlsym(RTLD_NEXT, "quiet");
    CHECK(guarded() == 7);
    CHECK(exported && exported() == 7);
}
