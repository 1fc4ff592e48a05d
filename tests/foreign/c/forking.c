/* A child is forked while another thread captures. It captures too, and unregisters its tables as it exits. */

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "traced.h"

static atomic_int is_done;

static void look(void) {
    captured seen;
    descend(capture, &seen, 1);
    CHECK(reads(&seen, "descend@11 descend@10"));
}

static void *keep_resolving(void *frame) {
    sjlj_call_site site;
    while (!is_done) CHECK(sjlj_resolve_frame(*(sjlj_frame *)frame, &site));
    return NULL;
}

static void *keep_looking(void *unused) {
    while (!is_done) look();
    return unused;
}

int main(void) {
    captured seen;
    pthread_t threads[2];
    descend(capture, &seen, 0);
    CHECK(!pthread_create(&threads[0], NULL, keep_resolving, seen.frames));
    CHECK(!pthread_create(&threads[1], NULL, keep_looking, NULL));
    for (int round = 0; round < 50; round++) {
        int status;
        pid_t child = fork();
        if (!child) {
            alarm(30);
            look();
            exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    is_done = 1;
    return pthread_join(threads[0], NULL) || pthread_join(threads[1], NULL);
}
