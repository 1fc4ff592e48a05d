/* A thread exits inside a try, in a C program that links no unwinder. The C library loads one. */

#include "check.h"

#include <pthread.h>

static void exits(void *unused) { pthread_exit(unused); }
static void afterwards(void *unused) { (void)unused, note(chain_is_empty() ? 'e' : '?'); }

static void *run(void *unused) {
    sjlj_exception e;
    pthread_cleanup_push(afterwards, NULL);
    catch_all(exits, unused, &e);
    pthread_cleanup_pop(0);
    return NULL;
}

static void cleans(void *unused) { (void)unused, note('c'); }
static void *run_with_cleanup(void *unused) { return with_cleanup(exits, unused, cleans, NULL), NULL; }

static void run_in_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static void *exits_on(void *chain) {
    sjlj_exception e;
    sjlj_try_on(chain, exits, NULL, &e);
    return NULL;
}

/* The chain outlives the thread, and has a context of this one. */
static void lends(void *chain) {
    uintptr_t head = ((sjlj_chain *)chain)->head;
    run_in_thread(exits_on, chain);
    CHECK(((sjlj_chain *)chain)->head == head);
    sjlj_throw_on(chain, 1, 2, 3);
}

#ifdef UNFINDABLE
/* Stands for a C library that cannot say where that unwinder is. */
int dladdr1(void) { return 0; }
#else
#define UNFINDABLE 0
#endif

int main(int count, char **arguments) {
    run_in_thread(run, NULL);
    CHECK(traced("e"));
    if (UNFINDABLE && strcmp(arguments[count - 1], "cleanup") != 0)
        return 0;
    run_in_thread(run_with_cleanup, NULL);
    CHECK(traced("c"));

    sjlj_chain chain = {0};
    sjlj_exception e;
    CHECK(sjlj_try_on(&chain, lends, &chain, &e) && is(e, 1, 2, 3));
}
