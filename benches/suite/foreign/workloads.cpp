// The workloads in C++.

// Keeps each call a call, and its callee's body out of the caller's sight.
#ifdef __clang__
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif

struct Failure {
    long payload;
};

static inline long checked(long x) {
    if (x < 0) throw Failure{x};
    return x + 1;
}

OPAQUE long leaf(long x) { return checked(x); }

OPAQUE long guarded(long x) {
    try { return leaf(x) + 1; } catch (Failure &failure) { return failure.payload; }
}

OPAQUE long early(long x) {
    if (x & 1023) return x;
    try { return leaf(x) + 1; } catch (Failure &failure) { return failure.payload; }
}

OPAQUE long descend(long x, long depth) {
    return depth == 1 ? checked(x) : 1 - descend(x, depth - 1);
}

OPAQUE long rethrower(long x, long depth) {
    try {
        return depth == 1 ? leaf(x) : 1 - rethrower(x, depth - 1);
    } catch (Failure &failure) {
        failure.payload++;
        throw;
    }
}

template <long callee(long, long)> OPAQUE long catcher(long x, long depth) {
    try { return callee(x, depth) + 1; } catch (Failure &failure) { return failure.payload; }
}

template <long callee(long, long)> OPAQUE long relay(long x, long depth) {
    return 1 - callee(x, depth);
}

OPAQUE long roots(double *numbers) {
    for (int i = 0; i < 100; i++) {
        if (numbers[i] < 0) throw Failure{0};
        numbers[i] = __builtin_sqrt(numbers[i]);
    }
    return 1;
}

OPAQUE long passes(double *numbers) {
    long finished = 0;
    for (int i = 0; i < 10; i++) {
        try { finished += roots(numbers); } catch (Failure &failure) { finished += failure.payload; }
    }
    return finished;
}

OPAQUE long fib(long n, long limit) {
    if (limit == 0) throw Failure{0};
    if (n <= 2) return 1;
    long left = fib(n - 2, limit - 1), right = fib(n - 1, limit - 1);
    asm("" : "+r"(right)); // Or the second call becomes a loop.
    return left + right;
}

OPAQUE long fib_or_zero(long n, long limit) {
    try { return fib(n, limit); } catch (Failure &failure) { return failure.payload; }
}

template <class Term> static long total(long count, Term term) {
    long total = 0;
    for (long i = 0; i < count; i++) total += term(i);
    return total;
}

template <long step(long)> static long sum(long count, long failures) {
    return total(count, [flip = failures / -1000](long i) { return step(i ^ flip); });
}

template <long step(long, long)> static long sum(long count, long failures, long depth) {
    return total(count, [=, flip = failures / -1000](long i) { return step(i ^ flip, depth); });
}

static bool fails(long i, long failures) { return i * 617 % 1000 < failures; }

extern "C" {

long run_enter(long count, long failures, long) { return sum<guarded>(count, failures); }

long run_early_exit(long count, long failures, long) { return sum<early>(count, failures); }

long run_loop(long count, long failures, long) {
    unsigned long a = 1, b = 2, c = 3, d = 4;
    for (long i = 0, flip = failures / -1000; i < count; i++) {
        try {
            long result = leaf(i ^ flip);
            d ^= c, c += b, b ^= a, a += result;
        } catch (Failure &failure) {
            d += c, c ^= b, b += a, a ^= failure.payload;
        }
    }
    return a ^ b ^ c ^ d;
}

long run_descend(long count, long failures, long depth) {
    return sum<catcher<descend>>(count, failures, depth);
}

long run_cleanup(long count, long failures, long depth) {
    return sum<catcher<rethrower>>(count, failures, depth);
}

long run_relay(long count, long failures, long depth) {
    return sum<relay<relay<relay<relay<catcher<descend>>>>>>(count, failures, depth);
}

long run_sqrt(long count, long failures, long) {
    double numbers[100];
    for (double &number : numbers) number = 4;
    long finished = total(count, [&](long i) {
        numbers[10] = fails(i, failures) ? -1 : 1;
        return passes(numbers);
    });
    return finished + long(numbers[99]);
}

long run_fib(long count, long failures, long) {
    return total(count, [=](long i) { return fib_or_zero(15, fails(i, failures) ? 13 : 16); });
}
}
