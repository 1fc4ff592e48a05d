/* The unwinder's own entry points: foreign exceptions, rethrows and forced unwinds. */

#include "stack.h"

static int caught_foreign(void) { return is(caught, SJLJ_FOREIGN_TAG, (uintptr_t)foreign, SJLJ_FOREIGN_MARK); }

static int deletes(void) {
    sjlj_unwind_delete_exception(foreign);
    return traced("d");
}

static void rethrow_the_words(void *frames) {
    descend(frames);
    sjlj_throw(caught.tag, caught.payload[0], caught.payload[1]);
}

static void rethrow_the_object(void *frames) {
    descend(frames);
    _Unwind_SjLj_Resume_or_Rethrow((sjlj_unwind_exception *)caught.payload[0]);
    note('e');
}

static void foreign_exceptions(void) {
    CHECK(gives("ack1Kc", raise_foreign, "cKkca") && caught_foreign() && deletes());
    CHECK(gives("tkc", raise_foreign, "ckt") && caught_foreign() && deletes());
    CHECK(gives("fc", raise_foreign, "cf") && caught_foreign() && deletes());
    /* With no handler the raise returns before any cleanup; they run as the frames return. */
    CHECK(gives("1kc", raise_foreign, "eck") && deletes());

    extra_frame = rethrow_the_words;
    CHECK(gives("acxak", raise_foreign, "kaca") && caught_foreign() && deletes());
    extra_frame = rethrow_the_object;
    CHECK(gives("acxak", raise_foreign, "kaca") && caught_foreign() && deletes());
    CHECK(gives("cxak", raise_foreign, "kaec") && deletes());
}

/* Words that look foreign, but that no handler holds, are an ordinary exception. */
static void throw_stale(void) { sjlj_throw(SJLJ_FOREIGN_TAG, (uintptr_t)foreign, SJLJ_FOREIGN_MARK); }

static void stale_exceptions(void) {
    const char *holders[] = {"a", "t", "aK"}, *events[] = {"a", "t", "Ka"};
    for (int i = 0; i < 3; i++) {
        CHECK(gives(holders[i], raise_foreign, events[i]) && deletes());
        CHECK(gives("ack1K", throw_stale, "Kkca") && caught_foreign());
    }
    /* Rethrown as an object, it is held only by its last handler. */
    extra_frame = rethrow_the_object;
    CHECK(gives("acxa", raise_foreign, "aca") && deletes());
    CHECK(gives("ac", throw_stale, "ca") && caught_foreign());
}

/* Notes 's' for each frame; at the end of the chain it leaves, as a thread's exit would. */
static sjlj_chain outer_chain;
static uintptr_t last_frame;

static sjlj_unwind_reason stop(int version, int actions, uint64_t class, sjlj_unwind_exception *exception,
                               sjlj_unwind_context *context, void *argument) {
    CHECK(version == 1 && exception == foreign && class == foreign->exception_class && argument == &outer_chain);
    CHECK((actions & ~SJLJ_UA_END_OF_STACK) == (SJLJ_UA_CLEANUP_PHASE | SJLJ_UA_FORCE_UNWIND));
    if (actions & SJLJ_UA_END_OF_STACK) {
        sjlj_unwind_delete_exception(exception);
        sjlj_throw_on(&outer_chain, 0, 0, 0);
    }
    /* A frame is asked about again when its cleanup resumes. */
    uintptr_t frame = sjlj_unwind_get_cfa(context);
    CHECK(frame >= last_frame);
    if (frame > last_frame) note('s');
    last_frame = frame;
    return SJLJ_URC_NO_REASON;
}

static void force(void) {
    last_frame = 0;
    _Unwind_SjLj_ForcedUnwind(new_foreign(), stop, &outer_chain);
}

static int forcing_gives(const char *frames, const char *events) {
    sjlj_exception e;
    bottom = force;
    return sjlj_try_on(&outer_chain, descend, (void *)frames, &e) && traced(events) && chain_is_empty();
}

static sjlj_unwind_reason refuse(int version, int actions, uint64_t class, sjlj_unwind_exception *exception,
                                 sjlj_unwind_context *context, void *argument) {
    (void)version, (void)actions, (void)class, (void)exception, (void)context, (void)argument;
    return SJLJ_URC_FATAL_PHASE2_ERROR;
}

static void force_in_vain(void) {
    CHECK(_Unwind_SjLj_ForcedUnwind(new_foreign(), refuse, NULL) == SJLJ_URC_FATAL_PHASE2_ERROR);
    note('e');
}

static void forced_unwinds(void) {
    CHECK(forcing_gives("", "d"));
    /* Cleanups run; handlers for a tag and filters do not. */
    CHECK(forcing_gives("c1kfc", "scssksscd"));
    /* The stop function is not asked about the direct model's frames, but is told the end. */
    CHECK(forcing_gives("IKcK", "KscKd"));
    /* A catch-all runs, and its rethrow is still forced. */
    extra_frame = rethrow_the_words;
    CHECK(forcing_gives("1cxa", "sascsd"));
    CHECK(gives("kc", force_in_vain, "eck") && deletes());
}

static void on_first_throw(const sjlj_exception *e) { note(sjlj_kind_of(e) == SJLJ_FOREIGN ? '!' : '?'); }

/* Neither a cleanup of C's nor a rethrow of the object starts it again. */
static void first_throws(void) {
    sjlj_set_first_throw_hook(on_first_throw);
    extra_frame = rethrow_the_object;
    CHECK(gives("acxac", raise_foreign, "!caca") && caught_foreign() && deletes());
    CHECK(forcing_gives("c", "!scd?"));
    sjlj_set_first_throw_hook(NULL);
}

/* The hook's frame is below the thrower's, so no frame is gone. */
static void on_uncaught(const sjlj_exception *e) {
    CHECK(is(*e, 2, 21, 22) && traced("") && (uintptr_t)__builtin_frame_address(0) < last_frame);
    exit(0);
}

static void mark_and_throw(void) {
    last_frame = (uintptr_t)__builtin_frame_address(0);
    throw_two();
    note('?');
}

int main(void) {
    foreign_exceptions();
    stale_exceptions();
    forced_unwinds();
    first_throws();
    sjlj_set_uncaught_hook(on_uncaught);
    gives("ck1ck", mark_and_throw, "");
    return 1;
}
