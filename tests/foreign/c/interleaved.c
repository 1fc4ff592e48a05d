/* Every stack of up to five frames of C, of both models and of the host, against a model. */

#include "stack.h"

static const char kinds[] = "ckK1Ift";

static void throw_nothing(void) {}

static int catches(char frame, uint32_t tag) {
    return strchr(tag == 1 ? "1Ita" : tag == 2 ? "fta" : "", frame) != NULL;
}

/* From the inside out: every cleanup runs once, and the first handler that matches. */
static void predict(const char *frames, uint32_t tag, char *events) {
    for (size_t i = strlen(frames); i-- > 0;) {
        if (catches(frames[i], tag)) {
            tag = 0;
            *events++ = frames[i];
        } else if (strchr("ckK", frames[i])) {
            *events++ = frames[i];
        }
    }
    *events = 0;
}

static void check_all(char *frames, size_t length) {
    char events[8];
    frames[length] = 0;
    predict(frames, 0, events);
    CHECK(gives(frames, throw_nothing, events) || !fprintf(stderr, "%s\n", frames));
    predict(frames, 1, events);
    CHECK((gives(frames, throw_one, events) && is(caught, 1, 11, UINTPTR_MAX)) || !fprintf(stderr, "%s\n", frames));
    predict(frames, 2, events);
    CHECK((gives(frames, throw_two, events) && is(caught, 2, 21, 22)) || !fprintf(stderr, "%s\n", frames));
    for (const char *kind = kinds; *kind && length < 5; kind++) {
        frames[length] = *kind;
        check_all(frames, length + 1);
    }
}

/* Three call sites in one frame, each under other cleanups. */
static int failing_call;

FRAME static void maybe_throw(int call, void *frames) {
    if (call == failing_call) descend(frames);
}

static void nested_scopes(void *frames) {
    maybe_throw(0, frames);
    __attribute__((cleanup(leave_scope), unused)) char *outer = "o";
    maybe_throw(1, frames);
    __attribute__((cleanup(leave_scope), unused)) char *inner = "i";
    maybe_throw(2, frames);
}

/* A cleanup that throws and catches while the first exception waits. */
static void throw_inside(void **unused) {
    (void)unused;
    bottom = throw_two;
    descend("ack");
    CHECK(is(caught, 2, 21, 22));
}

static void busy_cleanup(void *frames) {
    __attribute__((cleanup(throw_inside), unused)) void *scope = NULL;
    descend(frames);
}

int main(void) {
    char frames[8] = "a";
    check_all(frames, 1);

    extra_frame = nested_scopes;
    const char *events[] = {"kk1", "kok1", "kiok1"};
    for (failing_call = 0; failing_call < 3; failing_call++) CHECK(gives("1kxk", throw_one, events[failing_call]));

    extra_frame = busy_cleanup;
    CHECK(gives("1cxc", throw_one, "ckcac1") && is(caught, 1, 11, UINTPTR_MAX));
}
