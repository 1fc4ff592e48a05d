/* A caller keeps a sentinel in every callee-saved register, and the thrower overwrites them all. */

#include "catchers.h"

enum { MOST_WORDS = 32 };

/* These are in sentinels-ARCHITECTURE.S. */
extern const uint64_t sentinel_words;
/* Loads the registers from `words`, calls catcher(body, argument), and stores them back. */
uint64_t call_with_sentinels(body *, uint64_t argument, catcher *, uint64_t *words);
/* Throws tag 1 with its argument. */
body overwrite_and_throw;

static void quiet(uint64_t argument) { (void)argument; }

static uint64_t catch_in_c(body *body, uint64_t argument) {
    sjlj_exception caught;
    return sjlj_try((void (*)(void *))(void (*)(void))body, (void *)argument, &caught) ? caught.payload[0] : 0;
}

struct call { body *body; uint64_t argument; };

static void under_cleanups(void *call) {
    clean_up(((struct call *)call)->body, ((struct call *)call)->argument, 5);
}

static uint64_t catch_cleaned_up_in_c(body *body, uint64_t argument) {
    sjlj_exception caught;
    return sjlj_try(under_cleanups, &(struct call){body, argument}, &caught) ? caught.payload[0] - 5 : 0;
}

/* Nothing is caught here, so the frames return the registers as any function does. */
static uint64_t only_clean_up(body *body, uint64_t argument) { return clean_up(body, argument, 5); }

static uint64_t sentinel(uint64_t index) { return 0x0123456789abcdef * (index + 1); }

static void check(const char *name, catcher *catcher, body *body, uint64_t argument, uint64_t expected) {
    uint64_t words[MOST_WORDS];
    CHECK(sentinel_words <= MOST_WORDS);
    for (uint64_t i = 0; i < sentinel_words; i++) words[i] = sentinel(i);
    CHECK(call_with_sentinels(body, argument, catcher, words) == expected);
    for (uint64_t i = 0; i < sentinel_words; i++) {
        if (words[i] != sentinel(i)) fprintf(stderr, "%s changed word %d\n", name, (int)i);
        CHECK(words[i] == sentinel(i));
    }
}

static void check_paths(const char *name, catcher *catcher) {
    check(name, catcher, quiet, 0, 0);
    check(name, catcher, quiet, 7, 0);
    check(name, catcher, overwrite_and_throw, 7, 7);
}

int main(void) {
    check_paths("catch_at_once", catch_at_once);
    check_paths("catch_unless_zero", catch_unless_zero);
    check_paths("catch_second_hand", catch_second_hand);
    check_paths("sjlj_try", catch_in_c);
    check_paths("catch_cleaned_up", catch_cleaned_up);
    check_paths("catch_cleaned_up_unless_zero", catch_cleaned_up_unless_zero);
    check_paths("sjlj_try around clean_up", catch_cleaned_up_in_c);
    check("clean_up", only_clean_up, quiet, 7, 7 + 5 + 4 + 3 + 2 + 1);
}
