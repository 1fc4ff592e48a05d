/* Says which polls of clif/registers.clif take their cold path. Link with --wrap=sjlj_v1_poll. */

#include "check.h"

long poll_integers(long, long, long, long, long, long);
long poll_floats(double, double, double);

static int asked;

int __wrap_sjlj_v1_poll(void) {
    asked++;
    return 0;
}

int main(void) {
    CHECK(poll_integers(1, 2, 3, 4, 5, 6) == 123456);
    printf("integers: %d, ", asked);
    asked = 0;
    CHECK(poll_floats(7, 8, 9) == 789);
    printf("floats: %d\n", asked);
}
