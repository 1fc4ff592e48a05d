/* What clif/registers.clif calls, beside more thread-locals than a loader keeps room for. */

#include <sjlj.h>

__thread char ballast[1 << 16];

long integer_digits(long a, long b, long c, long d, long e, long f) {
    sjlj_throw(1, ((((a * 10 + b) * 10 + c) * 10 + d) * 10 + e) * 10 + f, 0);
}

long float_digits(double a, double b, double c) { sjlj_throw(1, (a * 10 + b) * 10 + c, 0); }
