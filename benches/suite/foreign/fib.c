/* Prints fib(23), and the nanoseconds of the quickest of a few runs of it, under a limit. */

#include <sjlj.h>
#include <stdio.h>
#include <time.h>

long fib(long);

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(void) {
    static sjlj_limit limit;
    if (!sjlj_limit_for_thread(&limit)) return 1;
    sjlj_enter_limit(&limit, sjlj_thread_poll_word());
    long answer = 0, best = 0;
    for (int run = 0; run < 20; run++) {
        long start = now();
        answer = fib(23);
        long time = now() - start;
        if (run == 0 || time < best) best = time;
    }
    printf("%ld %ld\n", answer, best);
    return 0;
}
