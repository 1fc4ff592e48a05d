// The platform's own unwinder crosses sjlj_try. The runtime crate takes its context off the chain.

#include "check.h"

#include <pthread.h>

struct ChecksChain {
    ~ChecksChain() { note(chain_is_empty() ? 'e' : '?'); }
};

static void *attempt(body_fn *body) {
    ChecksChain afterwards;
    sjlj_exception e;
    sjlj_try(body, NULL, &e);
    note('?');
    return NULL;
}

int main() {
    try {
        attempt([](void *) { throw 7; });
    } catch (int thrown) {
        note((char)('0' + thrown));
    }
    CHECK(traced("e7"));

    pthread_t thread;
    auto exits = [](void *) { return attempt([](void *) { pthread_exit(NULL); }); };
    CHECK(pthread_create(&thread, NULL, exits, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(traced("e"));

    // Both borders catch everything, and must let the end of a thread go on.
    auto exits_at_borders = [](void *) {
        return attempt([](void *) { sjlj::catching([] { sjlj::throwing([] { pthread_exit(NULL); }); }); });
    };
    CHECK(pthread_create(&thread, NULL, exits_at_borders, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(traced("e"));
}
