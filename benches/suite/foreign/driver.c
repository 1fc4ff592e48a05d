// The main program of every executable peer but OCaml's. Each line of input names an entry point
// and gives its iterations, failures, depth and threads; the reply is nanoseconds and the checksum.

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef long Entry(long iterations, long failures, long depth);
Entry run_enter, run_early_exit, run_loop, run_descend, run_cleanup, run_relay, run_sqrt, run_fib;
// Only the generated peers have these.
__attribute__((weak)) Entry run_finally, run_boxed_fib, run_trees;

#define NAMED(entry) {#entry, entry}
static const struct {
    const char *name;
    Entry *entry;
} entries[] = {
    NAMED(run_enter),   NAMED(run_early_exit), NAMED(run_loop), NAMED(run_descend),
    NAMED(run_cleanup), NAMED(run_relay),      NAMED(run_sqrt), NAMED(run_fib),
    NAMED(run_finally), NAMED(run_boxed_fib),  NAMED(run_trees),
};

static Entry *entry;
static long iterations, failures, depth;
static atomic_int absent_threads;

struct timing {
    long start, end, checksum;
};

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void *run(void *result) {
    struct timing *timing = result;
    for (absent_threads--; absent_threads > 0;) {}
    timing->start = now();
    timing->checksum = entry(iterations, failures, depth);
    timing->end = now();
    return NULL;
}

// Runs on two CPUs at once, and gives the time from the first start to the last end.
static struct timing run_twice(void) {
    cpu_set_t allowed, one;
    pthread_t threads[2];
    struct timing timings[2];
    if (sched_getaffinity(0, sizeof allowed, &allowed) || CPU_COUNT(&allowed) < 2) abort();
    for (int cpu = 0, started = 0; started < 2; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        pthread_attr_setaffinity_np(&attributes, sizeof one, &one);
        if (pthread_create(&threads[started], &attributes, run, &timings[started])) abort();
        pthread_attr_destroy(&attributes);
        started++;
    }
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    if (timings[0].checksum != timings[1].checksum) abort();
    if (timings[1].start < timings[0].start) timings[0].start = timings[1].start;
    if (timings[1].end > timings[0].end) timings[0].end = timings[1].end;
    return timings[0];
}

int main(void) {
    char name[32];
    int threads;
    while (scanf("%31s %ld %ld %ld %d", name, &iterations, &failures, &depth, &threads) == 5) {
        entry = NULL;
        for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
            if (!strcmp(entries[i].name, name)) entry = entries[i].entry;
        if (!entry || threads < 1 || threads > 2) return 1;
        struct timing timing;
        absent_threads = threads;
        if (threads == 1) run(&timing);
        else timing = run_twice();
        printf("%ld %ld\n", timing.end - timing.start, timing.checksum);
        fflush(stdout);
    }
}
