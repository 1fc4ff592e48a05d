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

int main(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(traced("e"));
}
