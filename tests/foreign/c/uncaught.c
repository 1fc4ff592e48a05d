/* An exception that crosses a cleanup and a handler, and that nothing catches. */

#include "check.h"

static void thrower(void *unused) {
    (void)unused;
    throw_from_clif(2, 0, 0);
    puts("returned");
}

static void clean(void *unused) { (void)unused, puts("cleanup"), fflush(stdout); }

static void middle(void *unused) {
    with_cleanup(thrower, unused, clean, NULL);
    puts("returned");
}

int main(void) {
    sjlj_exception e;
    catch_one(middle, NULL, &e);
    puts("returned");
}
