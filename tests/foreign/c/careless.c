/* Ways to lose a try. Each must stop the program with a message, or work. */

#include "library.h"

#include <dlfcn.h>
#include <setjmp.h>

static jmp_buf back;
static const struct library *library;

static void nothing(void *unused) { (void)unused; }
static void jumps_back(void *unused) { (void)unused, longjmp(back, 1); }
static void throws(void *unused) { (void)unused, sjlj_throw(1, 2, 3); }
static void library_throws(void *unused) { (void)unused, library->throw_from_clif(1, 2, 3); }
static void notes(void *unused) { (void)unused, note('c'); }

/* The dead context ends up in the stack's free part, or under the bytes of a later frame. */
FRAME static void with_bytes(size_t count, void (*then)(void)) {
    volatile char bytes[count];
    for (size_t index = 0; index < count; index++) bytes[index] = 0x41;
    then();
    (void)bytes[0];
}

static void jump_from_a_try(void) { with_cleanup(jumps_back, NULL, nothing, NULL); }
static void throw_now(void) { throws(NULL); }

static void throws_after_a_longjmp(void *scribbles) {
    if (!setjmp(back)) with_bytes(4096, jump_from_a_try);
    with_bytes(scribbles ? 8192 : 1, throw_now);
}

static void through_the_library(void *unused) { library->with_cleanup(throws, unused, notes, NULL); }
static void through_the_executable(void *unused) { with_cleanup(library_throws, unused, notes, NULL); }

int main(int count, char **arguments) {
    const char *how = arguments[count - 1];
    sjlj_exception caught;
    if (!strncmp(how, "longjmp", 7)) return sjlj_try(throws_after_a_longjmp, strchr(how, '+'), &caught);

    void *opened = dlopen("./libfirst.so", RTLD_NOW);
    CHECK(opened && (library = dlsym(opened, "first")));
    CHECK(sjlj_try(throws, NULL, &caught) && library->sjlj_try(library_throws, NULL, &caught));
    if (!strcmp(how, "library")) CHECK(sjlj_try(through_the_library, NULL, &caught) && traced("c"));
    if (!strcmp(how, "executable")) CHECK(library->sjlj_try(through_the_executable, NULL, &caught) && traced("c"));
    CHECK(dlclose(opened) == 0 && sjlj_try(throws, NULL, &caught));
    return 0;
}
