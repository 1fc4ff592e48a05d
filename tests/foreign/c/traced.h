/* Capturing backtraces as text, and the functions of tests/hosts/clif/traced.clif. */

#include "check.h"

void descend(body_fn *body, void *argument, uint64_t depth);
size_t captures(sjlj_frame *frames, size_t capacity);
body_fn throws, catches_its_own, throws_by_address;
typedef void caller_fn(body_fn *body, void *argument);
caller_fn has_no_location, rethrows, passes_on, wants_many_results, through_a_tail_call;

enum { ROOM = 16 };

typedef struct {
    sjlj_frame frames[ROOM];
    size_t count;
} captured;

static FRAME void capture(void *into) {
    captured *it = into;
    it->count = sjlj_capture_backtrace(it->frames, ROOM);
}

/* Whether the frames are these, such as "inner@11 outer". A freed one is a question mark. */
static inline int reads(const captured *it, const char *expected) {
    char text[1024] = "", *end = text;
    for (size_t index = 0; index < it->count; index++) {
        sjlj_call_site site = {"?", UINT32_MAX};
        sjlj_resolve_frame(it->frames[index], &site);
        end += sprintf(end, index ? " %s" : "%s", site.function);
        if (site.source_loc != UINT32_MAX) end += sprintf(end, "@%x", (unsigned)site.source_loc);
    }
    if (strcmp(text, expected) != 0) fprintf(stderr, "the backtrace is: %s\n", text);
    return strcmp(text, expected) == 0;
}
